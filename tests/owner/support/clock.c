/* Preloaded into a host, this bends every clock that it reads. The file that CLOCK_FILE names holds
 * the seconds to add, or "stop". */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define BILLION 1000000000LL
#define CLOCKS 16

static _Atomic long long last[CLOCKS];

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (result != 0 || clock < 0 || clock >= CLOCKS) return result;

    char order[32] = {0};
    int file = open(getenv("CLOCK_FILE"), O_RDONLY);
    if (file < 0 || read(file, order, sizeof order - 1) <= 0) abort();
    close(file);

    long long now = (time->tv_sec + atoll(order)) * BILLION + time->tv_nsec;
    if (now < 1) now = 1;
    if (order[0] == 's' && last[clock] != 0) now = last[clock];
    last[clock] = now;
    time->tv_sec = now / BILLION;
    time->tv_nsec = now % BILLION;
    return 0;
}
