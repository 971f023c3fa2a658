//===- TileDialect.td - The fa_tile dialect, attributes and types ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_TILE_IR_TILEDIALECT_TD
#define FA_DIALECT_TILE_IR_TILEDIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Tile_Dialect : Dialect {
  let name = "fa_tile";
  let cppNamespace = "::mlir::fa::tile";
  let summary = "Who holds which element, and who waits for whom";
  let description = [{
    **Internal**: any release may change this dialect.

    A *fragment* is a tile in registers: a 2-D tensor whose encoding is a
    `#fa_tile.layout`. `arith` and `math` ops work on fragments of one layout.
    An op is executed together by all threads of the role that it is in.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
    "::mlir::fa::FADialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "Maps register, lane and warp to a row and a column";
  let description = [{
    Each index is written in mixed radix, least significant digit first, as
    `size * (rows, columns)`: the digit's radix, and how far one step of it
    moves in the tile. Warps count from the first of the block.

    ```mlir
    #fa_tile.layout<registers = [2 * (0, 1), 2 * (8, 0), 16 * (0, 8)],
                    lanes = [4 * (0, 2), 8 * (1, 0)], warps = [8 * (16, 0)]>
    ```
  }];
  let parameters = (ins
    AttrParameter<"::mlir::fa::Layout", "", "const ::mlir::fa::Layout &">
      :$value);
  let hasCustomAssemblyFormat = 1;
}

def Tile_PlaceAttr : AttrDef<Tile_Dialect, "Place"> {
  let mnemonic = "place";
  let summary = "Who runs a step, and when";
  let description = [{
    The step is run by role `role`. In a loop, the step of iteration `i` runs in
    trip `i + stage`, and a trip's steps run by increasing `order`.
  }];
  let parameters = (ins "int64_t":$role, "int64_t":$stage, "int64_t":$order);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Tile_CombinerAttr : I32EnumAttr<"Combiner", "how elements are reduced", [
    I32EnumAttrCase<"Max", 0, "max">, I32EnumAttrCase<"Sum", 1, "sum">]> {
  let cppNamespace = "::mlir::fa::tile";
}

def Tile_TurnActionAttr : I32EnumAttr<"TurnAction", "what to do with a turn", [
    I32EnumAttrCase<"Open", 0, "open">, I32EnumAttrCase<"Take", 1, "take">,
    I32EnumAttrCase<"Pass", 2, "pass">, I32EnumAttrCase<"Close", 3, "close">]> {
  let cppNamespace = "::mlir::fa::tile";
}

class Tile_Type<string name, string typeMnemonic>
    : TypeDef<Tile_Dialect, name> {
  let mnemonic = typeMnemonic;
}

def Tile_BufferType : Tile_Type<"Buffer", "buffer"> {
  let summary = "a tile in shared memory";
  let description = [{
    The tile is stored in panels that are `swizzle` bytes wide, in which the
    16-byte chunks of each row are permuted, for banks that are `banks` bytes
    wide in all. The last panel may be part used. With a `swizzle` of 0 the rows
    are whole instead, each followed by a spare chunk.
  }];
  let parameters = (ins "::mlir::RankedTensorType":$tile, "int64_t":$swizzle,
    DefaultValuedParameter<"int64_t", "128">:$banks);
  let assemblyFormat = [{
    `<` $tile `,` `swizzle` `=` $swizzle (`,` `banks` `=` $banks^)? `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getRows() const { return getTile().getDimSize(kRowAxis); }
    int64_t getColumns() const { return getTile().getDimSize(kColumnAxis); }
    int64_t getElementBytes() const {
      return getTile().getElementTypeBitWidth() / 8;
    }
    int64_t getPanelBytes() const {
      return getSwizzle() ? getSwizzle() : getColumns() * getElementBytes();
    }
    int64_t getPanelColumns() const {
      return getPanelBytes() / getElementBytes();
    }
    int64_t getPanels() const {
      return llvm::divideCeilSigned(getColumns(), getPanelColumns());
    }
    /// Returns the tile with all the columns of its panels.
    RankedTensorType getWholeTile() const {
      return getTile().clone({getRows(), getPanels() * getPanelColumns()});
    }
    int64_t getBytes() const {
      return getPanels() * getLayout().getPanelStride();
    }
    SwizzledLayout getLayout() const {
      return {getRows(), getPanelBytes(), getBanks(), getSwizzle() == 0};
    }
  }];
}

def Tile_ViewType : Tile_Type<"View", "view"> {
  let summary = "a tile that stays in global memory";
  let parameters = (ins "::mlir::RankedTensorType":$tile);
  let assemblyFormat = "`<` $tile `>`";
}

def Tile_ChannelType : Tile_Type<"Channel", "channel"> {
  let summary = "a ring of buffers, each with a full and an empty barrier";
  let parameters = (ins "int64_t":$slots, "BufferType":$buffer);
  let assemblyFormat = "`<` $slots `of` qualified($buffer) `>`";
  let genVerifyDecl = 1;
}

def Tile_SlabType : Tile_Type<"Slab", "slab"> {
  let summary = "consecutive columns of tensor memory";
  let description = [{
    Tensor memory has a row of 32-bit cells for each thread of a warp group. All
    groups see the same cells, and so does the matrix unit.
  }];
  let parameters = (ins "int64_t":$columns);
  let assemblyFormat = "`<` $columns `>`";
  let genVerifyDecl = 1;
}

def Tile_HandoverType : Tile_Type<"Handover", "handover"> {
  let summary = "for each group, a ring of slabs with a barrier each";
  let parameters = (ins "int64_t":$groups, "int64_t":$slots, "SlabType":$slab);
  let assemblyFormat = "`<` $groups `by` $slots `of` qualified($slab) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getSlabs() const { return getGroups() * getSlots(); }
    int64_t getColumns() const { return getSlabs() * getSlab().getColumns(); }
  }];
}

def Tile_PendingType : Tile_Type<"Pending", "pending"> {
  let summary = "a fragment that the matrix unit is still computing";
  let parameters = (ins "::mlir::RankedTensorType":$fragment);
  let assemblyFormat = "`<` $fragment `>`";
}

def Tile_SealedType : Tile_Type<"Sealed", "sealed"> {
  let summary = "a fragment whose elements are in an order that is not known";
  let description = [{
    Each warp holds the rows that it does in `fragment`, as square matrices of
    `size` rows. Those of `f32` are sums, and others are left factors.
  }];
  let parameters = (ins "::mlir::RankedTensorType":$fragment, "int64_t":$size);
  let assemblyFormat = "`<` $fragment `,` `size` `=` $size `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// Returns the layout that such a fragment has outside the matrix unit.
    static Layout getPlainLayout(Point shape, int64_t size, int64_t lanes,
                                 int64_t warps);
    /// Returns the matrices of a warp, down and across.
    Point getMatrices() const;
  }];
}

def Tile_Fragment : Type<CPred<"::mlir::fa::tile::isFragment($_self)">,
    "fragment (a tensor with a layout of its shape)",
    "::mlir::RankedTensorType">;

#endif // FA_DIALECT_TILE_IR_TILEDIALECT_TD
