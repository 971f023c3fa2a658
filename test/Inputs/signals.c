// Compiles the standard input for each target that is named, under a timer's
// signals, and fails if that changes the timer or what any signal does.

#include "fa-c/Compiler.h"

#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

static void tick(int number) { (void)number; }

int main(int argc, char **argv) {
  static char source[1 << 16];
  static struct sigaction before[NSIG];
  fread(source, 1, sizeof(source) - 1, stdin);
  // As in Python, the handler does not restart the call that it interrupts.
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL);
  struct itimerval timer = {{0, 10000}, {0, 10000}};
  setitimer(ITIMER_REAL, &timer, NULL);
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
  return getitimer(ITIMER_REAL, &timer) || timer.it_interval.tv_usec == 0;
}
