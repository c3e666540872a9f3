/* What the simulator offers beyond CANN, to host-memory devices and stand-ins for Ascend C. */
#ifndef ACLSIM_H_
#define ACLSIM_H_

#include <acl/acl.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Frees the memory once the stream has finished the work now queued, which has the same effect
 * as a caching allocator. It needs a current device only if `stream` is null. */
aclError aclsimFreeAsync(void* devPtr, aclrtStream stream);

/* Runs `function(user)` on the host, in stream order, at the next synchronisation. */
aclError aclsimLaunch(void (*function)(void*), void* user, aclrtStream stream);

/* Records a breach of the protocol, which fails the test. */
void aclsimViolation(const char* text);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* ACLSIM_H_ */
