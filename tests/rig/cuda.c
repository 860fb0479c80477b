/* A stand-in libcuda.so.1. A copy takes as long as the GB/s in $STAND_IN/speed-ADDRESS allow, and what is taken
 * and given back is logged in $STAND_IN/cuda.log. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, INVALID = 1, NO_DEVICE = 101 };
static char address[32];
static double speed;
static int launched;

static FILE *open_file(const char *name, const char *suffix, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s%s", getenv("STAND_IN"), name, suffix);
    return fopen(path, mode);
}

static int note(const char *event) {
    FILE *log = open_file("cuda.log", "", "a");
    fprintf(log, "%s %s\n", address, event);
    return fclose(log);
}

static int copy(size_t bytes) { return usleep(bytes / speed / 1000); }

int cuInit(unsigned flags) { return OK; }
int cuDeviceGetByPCIBusId(int *device, const char *wanted) {
    FILE *file = open_file("speed-", wanted, "r");
    if (!file || fscanf(file, "%lf", &speed) != 1) return NO_DEVICE;
    snprintf(address, sizeof address, "%s", wanted);
    *device = 0;
    return fclose(file);
}
int cuDeviceGetAttribute(int *out, int attribute, int device) { *out = 132; return OK; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &speed; return note("take context"); }
int cuDevicePrimaryCtxRelease_v2(int device) { return note("free context"); }
int cuCtxSetCurrent(void *context) { return context == &speed ? OK : INVALID; }
int cuCtxSynchronize(void) { return OK; }
int cuMemHostAlloc(void **out, size_t bytes, unsigned flags) { *out = address; return note("take host"); }
int cuMemFreeHost(void *memory) { return memory == address ? note("free host") : INVALID; }
int cuMemAlloc_v2(unsigned long long *out, size_t bytes) { *out = 1ULL << 40; return note("take device"); }
int cuMemFree_v2(unsigned long long memory) { return memory == 1ULL << 40 ? note("free device") : INVALID; }
int cuMemcpyHtoD_v2(unsigned long long to, void *from, size_t bytes) { return to == 1ULL << 40 && from == address ? copy(bytes) : INVALID; }
int cuMemcpyDtoH_v2(void *to, unsigned long long from, size_t bytes) { return from == 1ULL << 40 && to == address ? copy(bytes) : INVALID; }
int cuModuleLoadData(void **module, const char *ptx) { *module = &speed; return strstr(ptx, ".entry heat") ? note("take module") : INVALID; }
int cuModuleUnload(void *module) { return note("free module"); }
int cuModuleGetFunction(void **function, void *module, const char *name) { *function = &launched; return strcmp(name, "heat") ? INVALID : OK; }
int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **parameters, void **extra) {
    if (function != &launched || *(unsigned long long *)parameters[0] != 1ULL << 40 || !*(unsigned *)parameters[1]) return INVALID;
    if (!launched++) note("launch");
    return usleep(30000);
}
