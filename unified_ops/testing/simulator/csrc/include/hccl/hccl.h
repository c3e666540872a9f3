/* The part of HCCL that is simulated: making a communicator, and asking for its name. */
#ifndef HCCL_H_
#define HCCL_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef int HcclResult;
typedef void* HcclComm;
typedef struct HcclRootInfo {
  char internal[4108];
} HcclRootInfo;

HcclResult HcclGetRootInfo(HcclRootInfo* rootInfo);
HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo* rootInfo, uint32_t rank,
                                HcclComm* comm);
HcclResult HcclGetCommName(HcclComm comm, char* commName);
HcclResult HcclCommDestroy(HcclComm comm);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* HCCL_H_ */
