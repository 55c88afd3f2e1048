/* A Send with Immediate to the server at the address PEER, which is not ours. */
#include "../programs/fixture.h"

TEST(it_is_refused)
{
    struct end end = aimed_at(address(getenv("PEER"), htons(atoi(getenv("PORT")))));
    OK(rdma_connect(end.id, NULL));
    await(end.id, RDMA_CM_EVENT_ESTABLISHED);
    struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_SEND_WITH_IMM};
    OK(ibv_post_send(end.id->qp, &wr, &bad));
    EQUAL(completion(end.q.cq).status, IBV_WC_REM_INV_REQ_ERR);
}
