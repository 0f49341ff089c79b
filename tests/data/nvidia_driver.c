/* Stands in for libcuda, libnvidia-ml, libcudart and libcudnn, with two cards. The environment sets what they report.
   As on an H200, the energy counter moves every 100 ms, and a reading takes 3 ms. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, OUT_OF_MEMORY = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, NO_FUNCTION = 13 };
typedef unsigned long long big;
typedef struct { unsigned pid; big bytes; unsigned instance, part; } process;

static big allocated;
static big setting(const char *name, big usual) { return getenv(name) ? strtoull(getenv(name), 0, 0) : usual; }
void allocate(big bytes) { allocated = bytes; }

/* CUDA's first card is NVML's second. */
static const char *buses[] = {"0000:B1:00.0", "0000:3B:00.0"};
static const char *names[] = {"Stand-in at B1", "Stand-in at 3B"};

int cuInit(unsigned flags) { return OK; }
int cuDeviceGetCount(int *count) { *count = 2; return OK; }
int cuDeviceGet(int *device, int index) { *device = index; return OK; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "%s", names[device]); return OK; }
int cuDeviceGetPCIBusId(char *bus, int size, int device) { snprintf(bus, size, "%s", buses[device]); return OK; }
int cuMemGetInfo_v2(size_t *free, size_t *total) {
  *total = 80ULL << 30;
  *free = *total - allocated - setting("OTHER_BYTES", 0);
  return OK;
}
/* Each library is a copy of this one, so the block's size gets from CUDA to NVML through the environment. */
int cuMemAlloc_v2(big *address, size_t bytes) {
  char text[32];
  if (setting("FULL", 0)) return OUT_OF_MEMORY;
  snprintf(text, sizeof text, "%zu", bytes);
  return setenv("BLOCK_BYTES", text, 1);
}
int cuMemFree_v2(big address) { return unsetenv("BLOCK_BYTES"); }
int cudaRuntimeGetVersion(int *version) { *version = 12080; return OK; }
int cudnnGetProperty(int part, int *value) { *value = (int[]){9, 10, 2}[part]; return OK; }

int nvmlInitWithFlags(unsigned flags) { return setting("NVML_FAILS", OK); }
int nvmlSystemGetDriverVersion(char *text, unsigned size) {
  snprintf(text, size, "%llu.65.06", setting("DRIVER", 580));
  return OK;
}
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 13000; return OK; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, const char **card) {
  for (int each = 0; each < 2; each++)
    if (!strcmp(bus, buses[each])) { *card = names[each]; return OK; }
  return NOT_FOUND;
}
int nvmlDeviceGetName(const char *card, char *name, unsigned size) { snprintf(name, size, "%s", card); return OK; }
int nvmlDeviceGetClockInfo(void *card, unsigned kind, unsigned *mhz) {
  *mhz = kind == 2 ? 3201 : setting("CLOCK", 1980);
  return OK;
}
int nvmlDeviceGetMaxClockInfo(void *card, unsigned kind, unsigned *mhz) { *mhz = 1980; return OK; }
int nvmlDeviceGetTemperature(void *card, unsigned sensor, unsigned *degrees) { *degrees = 61; return OK; }
int nvmlDeviceGetTemperatureV(void *card, int *reading) {
  reading[2] = 61;
  return setting("DRIVER", 580) < 570 ? NO_FUNCTION : OK;
}
int nvmlDeviceGetEnforcedPowerLimit(void *card, unsigned *milliwatts) { *milliwatts = 700000; return OK; }
int nvmlDeviceGetCurrentClocksThrottleReasons(void *card, big *bits) { *bits = setting("THROTTLES", 1); return OK; }
int nvmlDeviceGetCurrentClocksEventReasons(void *card, big *bits) {
  *bits = setting("THROTTLES", 1);
  return setting("DRIVER", 580) < 535 ? NO_FUNCTION : OK;
}
int nvmlDeviceGetUtilizationRates(void *card, unsigned *rates) { rates[0] = rates[1] = setting("BUSY", 99); return OK; }

int nvmlDeviceGetTotalEnergyConsumption(void *card, big *millijoules) {
  struct timespec now;
  usleep(3000);
  clock_gettime(CLOCK_MONOTONIC, &now);
  *millijoules = (now.tv_sec * 10ULL + now.tv_nsec / 100000000) * 100 * setting("WATTS", 0);
  return *millijoules ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *card, unsigned *count, process *found) {
  unsigned room = *count;
  *count = setting("OTHER_BYTES", 0) ? 2 : 1;
  if (room < *count) return TOO_SMALL;
  found[0] = (process){1, setting("OTHER_BYTES", 0)};
  found[*count - 1] = (process){setting("PID_OUTSIDE", getpid()), allocated + setting("BLOCK_BYTES", 0)};
  return OK;
}
