/* A libnvidia-ml.so.1 that reports one made-up card.
 *   cc -shared -fPIC -o libnvidia-ml.so.1 mock_nvml.c
 * MOCK_NVML_INIT:   what nvmlInit() returns (default 0; 9 no driver, 18 version mismatch).
 * MOCK_NVML_DRIVER: the driver's version (default 580.95.05).
 * MOCK_NVML_HANG:   if set, nvmlInit() never returns. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *env(const char *name, const char *fallback) { return getenv(name) ? getenv(name) : fallback; }
static int text(char *to, unsigned size, const char *value) { snprintf(to, size, "%s", value); return 0; }

int nvmlInitWithFlags(unsigned flags) {
  while (getenv("MOCK_NVML_HANG")) sleep(1);
  return atoi(env("MOCK_NVML_INIT", "0"));
}
int nvmlInit(void) { return nvmlInitWithFlags(0); }
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *to, unsigned size) { return text(to, size, env("MOCK_NVML_DRIVER", "580.95.05")); }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **card) { *card = (void *)1; return index ? 2 : 0; }
int nvmlDeviceGetName(void *card, char *to, unsigned size) { return text(to, size, "Mock GPU"); }
int nvmlDeviceGetUUID(void *card, char *to, unsigned size) { return text(to, size, "GPU-01234567-89ab-cdef-0123-456789abcdef"); }
int nvmlDeviceGetCudaComputeCapability(void *card, int *major, int *minor) { *major = 8; *minor = 6; return 0; }
/* Total, free and used. */
int nvmlDeviceGetMemoryInfo(void *card, unsigned long long *bytes) {
  bytes[0] = 8ULL << 30; bytes[1] = 6ULL << 30; bytes[2] = 2ULL << 30;
  return 0;
}
