/* A stand-in for libnvidia-ml.so.1, which the real binding loads. Variables describe the machine:
 *   NVML_DRIVER, NVML_CUDA   what the driver says of itself
 *   NVML_INIT                an error code for nvmlInit; -1 hangs, -2 crashes
 *   NVML_GPUS                name,major,minor,MiB,error,MIG slices;...  An error of -1 hangs; 0 MiB is unsupported.
 *   NVML_HEALTH              GPU:reading=value ...  A query whose reading is not given is unsupported. They are
 *                            ecc, lifetime_ecc, remap (1 pending, 2 failed), clocks, clocks_later, fabric,
 *                            fabric_status, old_driver, mig, pid with pid_mib and pid_slice, and error for all.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, FUNCTION_NOT_FOUND = 13 };
typedef struct { char name[96], uuid[96]; int major, minor, mib, error, slices; } Device;
static Device gpus[16], slices[16][7];
static unsigned count;

static int outcome(int code) {
    while (code == -1) pause();
    if (code == -2) raise(SIGSEGV);
    return code;
}

int nvmlInitWithFlags(unsigned flags) {
    for (char *row = strtok(strdup(getenv("NVML_GPUS")), ";"); row; row = strtok(NULL, ";"), count++) {
        Device *gpu = &gpus[count];
        sscanf(row, "%95[^,],%d,%d,%d,%d,%d", gpu->name, &gpu->major, &gpu->minor, &gpu->mib, &gpu->error, &gpu->slices);
        sprintf(gpu->uuid, "GPU-%u%u%u%u-feed", count, count, count, count);
        for (int slot = 0; slot < gpu->slices; slot++) {
            Device *slice = &slices[count][slot];
            sprintf(slice->name, "%.80s MIG", gpu->name);
            sprintf(slice->uuid, "MIG-%u%d-feed", count, slot);
            slice->mib = gpu->mib / 8 * (slot + 1);
        }
    }
    return outcome(atoi(getenv("NVML_INIT")));
}

int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "%s", getenv("NVML_DRIVER")); return SUCCESS; }
int nvmlSystemGetCudaDriverVersion(int *level) { *level = atoi(getenv("NVML_CUDA")); return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *answer) { *answer = count; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **handle) { *handle = &gpus[index]; return outcome(gpus[index].error); }
int nvmlDeviceGetName(Device *gpu, char *text, unsigned size) { snprintf(text, size, "%s", gpu->name); return SUCCESS; }
int nvmlDeviceGetUUID(Device *gpu, char *text, unsigned size) { snprintf(text, size, "%s", gpu->uuid); return SUCCESS; }
int nvmlDeviceGetCudaComputeCapability(Device *gpu, int *major, int *minor) { *major = gpu->major; *minor = gpu->minor; return SUCCESS; }
int nvmlDeviceGetMemoryInfo(Device *gpu, uint64_t *memory) { memory[0] = (uint64_t)gpu->mib << 20; return gpu->mib ? SUCCESS : NOT_SUPPORTED; }
int nvmlDeviceGetMaxMigDeviceCount(Device *gpu, unsigned *answer) { *answer = 7; return gpu->slices ? SUCCESS : NOT_SUPPORTED; }
int nvmlDeviceGetMigDeviceHandleByIndex(Device *gpu, unsigned slot, Device **handle) {
    *handle = &slices[gpu - gpus][slot];
    return (int)slot < gpu->slices ? SUCCESS : NOT_FOUND;
}

static int given(Device *gpu, const char *name, long *value) {
    char key[48];
    sprintf(key, "%d:%s=", (int)(gpu - gpus), name);
    const char *all = getenv("NVML_HEALTH"), *found = all ? strstr(all, key) : NULL;
    if (found) *value = strtol(found + strlen(key), NULL, 0);
    return found != NULL;
}

static int reading(Device *gpu, const char *name, long *value) {
    long error;
    if (given(gpu, "error", &error)) return outcome(error);
    return given(gpu, name, value) ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetTotalEccErrors(Device *gpu, int uncorrected, int lifetime, long *answer) {
    return reading(gpu, !uncorrected ? "corrected" : lifetime ? "lifetime_ecc" : "ecc", answer);
}
int nvmlDeviceGetRemappedRows(Device *gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    long state = 0;
    int status = reading(gpu, "remap", &state);
    *corrected = *uncorrected = 3, *pending = state & 1, *failed = state >> 1;
    return status;
}
/* Drivers before 535 have only this name for it. */
int nvmlDeviceGetCurrentClocksThrottleReasons(Device *gpu, long *answer) {
    static int asked[16];
    return asked[gpu - gpus]++ && given(gpu, "clocks_later", answer) ? SUCCESS : reading(gpu, "clocks", answer);
}
typedef struct { unsigned char cluster[16]; int status; unsigned clique; unsigned char state; } Fabric;
int nvmlDeviceGetGpuFabricInfo(Device *gpu, Fabric *fabric) {
    long state = 0, result = 0;
    int status = reading(gpu, "fabric", &state);
    given(gpu, "fabric_status", &result);
    fabric->state = state, fabric->status = result;
    return status;
}
typedef struct { unsigned version; Fabric fabric; unsigned health; } FabricV2;
int nvmlDeviceGetGpuFabricInfoV(Device *gpu, FabricV2 *info) {
    long old;
    if (given(gpu, "old_driver", &old)) return FUNCTION_NOT_FOUND;
    if (info->version != (2 << 24 | sizeof *info)) abort();
    return nvmlDeviceGetGpuFabricInfo(gpu, &info->fabric);
}
int nvmlDeviceGetMigMode(Device *gpu, unsigned *current, unsigned *pending) {
    long on = 1;
    int status = gpu->slices ? SUCCESS : reading(gpu, "mig", &on);
    *current = *pending = on;
    return status;
}
typedef struct { unsigned pid; uint64_t bytes; unsigned gpu_instance, compute_instance; } Process;
int nvmlDeviceGetComputeRunningProcesses_v3(Device *handle, unsigned *room, Process *processes) {
    int is_slice = handle >= slices[0] && handle <= &slices[15][6], place = is_slice ? handle - slices[0] : 0;
    Device *gpu = is_slice ? &gpus[place / 7] : handle;
    long pid, mib = -1, slot = 0;
    int status = reading(gpu, "pid", &pid);
    given(gpu, "pid_mib", &mib), given(gpu, "pid_slice", &slot);
    if (status != SUCCESS || (is_slice && slot != place % 7)) return *room = 0, status;
    if (!*room) return *room = 1, INSUFFICIENT_SIZE;
    *room = 1, processes[0] = (Process){pid, mib < 0 ? UINT64_MAX : (uint64_t)mib << 20};
    return SUCCESS;
}
