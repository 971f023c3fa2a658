//===- Errors.h - Errors from pieces of text ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_ERRORS_H
#define FA_RUNTIME_ERRORS_H

#include "fa/Runtime/Result.h"

#include <type_traits>

namespace fa_mlir::runtime {

/// Joins strings, characters and integers.
template <typename... Pieces>
std::string concat(const Pieces &...pieces) {
  std::string text;
  auto append = [&]<typename Piece>(const Piece &piece) {
    if constexpr (std::is_integral_v<Piece> && !std::is_same_v<Piece, char>)
      text += std::to_string(piece);
    else
      text += piece;
  };
  (append(pieces), ...);
  return text;
}

Error invalidArgument(const auto &...pieces) {
  return {Error::Kind::InvalidArgument, concat(pieces...)};
}

Error unsupported(const auto &...pieces) {
  return {Error::Kind::Unsupported, concat(pieces...)};
}

Error badBundle(const auto &...pieces) {
  return {Error::Kind::BadBundle, concat(pieces...)};
}

Error deviceError(const auto &...pieces) {
  return {Error::Kind::Device, concat(pieces...)};
}

} // namespace fa_mlir::runtime

#endif // FA_RUNTIME_ERRORS_H
