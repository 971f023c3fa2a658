// Compiles the standard input for each target that is named, and fails if that
// changes what any signal does.

#include "fa-c/Compiler.h"

#include <signal.h>
#include <stdio.h>

int main(int argc, char **argv) {
  static char source[1 << 16];
  static struct sigaction before[NSIG];
  fread(source, 1, sizeof(source) - 1, stdin);
  for (int number = 1; number < NSIG; ++number)
    sigaction(number, NULL, &before[number]);

  for (int index = 1; index < argc; ++index) {
    FaCompileOptions options = {.target = argv[index]};
    FaCompilation *compilation;
    if (faCompile(source, &options, &compilation)) {
      puts(faGetLastError());
      return 1;
    }
    faCompilationDestroy(compilation);
    for (int number = 1; number < NSIG; ++number) {
      struct sigaction after;
      if (sigaction(number, NULL, &after) == 0 &&
          after.sa_handler != before[number].sa_handler) {
        printf("%s takes signal %d\n", argv[index], number);
        return 1;
      }
    }
  }
  return 0;
}
