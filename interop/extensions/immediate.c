/* A Send with Immediate to the `rping -s` at PEER and PORT, whose device is not ours. */
#include "../programs/fixture.h"

TEST(it_is_refused)
{
    struct end end = aimed_at(address(getenv("PEER"), htons(atoi(getenv("PORT")))));
    OK(rdma_connect(end.id, NULL));
    await(end.id, RDMA_CM_EVENT_ESTABLISHED);
    /* siw can crash its kernel if a connection fails before its accept has finished. An answer of
     * the server's program shows that it has. */
    struct { uint64_t address; uint32_t key, size; } advert = {
        htobe64((uintptr_t)end.q.buffer), htonl(end.q.mr->rkey), htonl(16),
    };
    memcpy(end.q.buffer, &advert, sizeof advert);
    post_receive(&end, BUFFER);
    post_send(&end, sizeof advert, 0);
    for (int i = 0; i < 2; i++)
        EQUAL(completion(end.q.cq).status, IBV_WC_SUCCESS);
    struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_SEND_WITH_IMM};
    OK(ibv_post_send(end.id->qp, &wr, &bad));
    EQUAL(completion(end.q.cq).status, IBV_WC_REM_INV_REQ_ERR);
}
