// Preloaded into a broker, makes each sync last at least 2 ms, as on a cloud's network disk.

#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { SYNC_NANOS = 2000000, SECOND_NANOS = 1000000000 };

static int slowly(long call, int file) {
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_sec += (end.tv_nsec + SYNC_NANOS) / SECOND_NANOS;
    end.tv_nsec = (end.tv_nsec + SYNC_NANOS) % SECOND_NANOS;
    int result = (int)syscall(call, file);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) {
    }
    return result;
}

int fdatasync(int file) { return slowly(SYS_fdatasync, file); }

int fsync(int file) { return slowly(SYS_fsync, file); }
