// Stands in for libcuda.so.1 in the tests of cuDNN's plans. cuDNN compiles an attention kernel while it builds the
// plan, and then hands it to the driver. This accepts the kernel, and refuses all that would need a device.

namespace {

constexpr int kSuccess = 0;
constexpr int kStubLibrary = 34;
int handle = 0;

int give_handle(void** result) {
  *result = &handle;
  return kSuccess;
}

int give_text(const char** text) {
  *text = "there is no driver";
  return kSuccess;
}

}  // namespace

#define REFUSED(name) \
  int name() { return kStubLibrary; }

extern "C" {
int cuLibraryLoadData(void** library) { return give_handle(library); }
int cuLibraryGetKernel(void** kernel) { return give_handle(kernel); }
int cuLibraryUnload() { return kSuccess; }
int cuKernelSetAttribute() { return kSuccess; }
int cuGetErrorName(int /*error*/, const char** text) { return give_text(text); }
int cuGetErrorString(int /*error*/, const char** text) { return give_text(text); }

// cuDNN looks these up too.
REFUSED(cuCtxGetCurrent)
REFUSED(cuCtxGetLimit)
REFUSED(cuCtxPopCurrent)
REFUSED(cuCtxPushCurrent)
REFUSED(cuDeviceGet)
REFUSED(cuDeviceGetCount)
REFUSED(cuDriverGetVersion)
REFUSED(cuKernelGetAttribute)
REFUSED(cuLaunchCooperativeKernel)
REFUSED(cuLaunchKernel)
REFUSED(cuLaunchKernelEx)
REFUSED(cuLibraryLoadFromFile)
REFUSED(cuLinkAddData)
REFUSED(cuLinkComplete)
REFUSED(cuLinkCreate)
REFUSED(cuLinkDestroy)
REFUSED(cuOccupancyMaxPotentialClusterSize)
REFUSED(cuStreamGetCtx)
}
