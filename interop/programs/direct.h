/* Queue pairs that are connected by ibv_modify_qp, for tests to start from. */
#pragma once
#include "fixture.h"

struct side {
    struct queues q;
    struct ibv_qp *qp;
};

/* The attributes of later steps. */
static struct ibv_qp_attr chosen = {.retry_cnt = 7, .rnr_retry = 7, .ah_attr.port_num = 1};

static inline void initialize(struct ibv_qp *qp, int access)
{
    struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = access};
    OK(ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
}

static inline struct side side_on(struct queues q, int access)
{
    struct ibv_qp_init_attr attributes = qp_attributes(q.cq);
    struct side side = {q, ibv_create_qp(q.pd, &attributes)};
    CHECK(side.qp);
    initialize(side.qp, access);
    return side;
}

static inline struct side make_side(void)
{
    return side_on(make_queues(open_device()), ALL_ACCESS);
}

static inline void to_rtr(struct side *side, uint32_t peer, uint32_t psn)
{
    struct ibv_qp_attr to = {
        .qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer, .rq_psn = psn,
        .max_dest_rd_atomic = 1, .ah_attr = chosen.ah_attr, .min_rnr_timer = chosen.min_rnr_timer,
    };
    OK(ibv_modify_qp(side->qp, &to,
                     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
}

static inline void to_rts(struct side *side, struct side *peer, uint32_t send_psn, uint32_t receive_psn)
{
    to_rtr(side, peer->qp->qp_num, receive_psn);
    struct ibv_qp_attr to = {
        .qp_state = IBV_QPS_RTS, .sq_psn = send_psn, .max_rd_atomic = 1, .timeout = chosen.timeout,
        .retry_cnt = chosen.retry_cnt, .rnr_retry = chosen.rnr_retry,
    };
    OK(ibv_modify_qp(side->qp, &to,
                     IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static inline void reincarnate(struct side *side)
{
    OK(ibv_modify_qp(side->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
    initialize(side->qp, ALL_ACCESS);
}

static inline void expect(struct side *side)
{
    struct ibv_sge sge = {(uintptr_t)side->q.buffer + 64, 64, side->q.mr->lkey};
    struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
    OK(ibv_post_recv(side->qp, &wr, &bad));
}

/* Sends the queue pair's number, or reads eight bytes of `target`. */
static inline void post(struct side *side, struct side *target)
{
    struct ibv_sge sge = {(uintptr_t)&side->qp->qp_num, 4, 0};
    struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
    wr.send_flags = IBV_SEND_INLINE;
    if (target) {
        sge = (struct ibv_sge){(uintptr_t)side->q.buffer, 8, side->q.mr->lkey};
        wr.opcode = IBV_WR_RDMA_READ;
        wr.wr.rdma.remote_addr = (uintptr_t)target->q.buffer + 64;
        wr.wr.rdma.rkey = target->q.mr->rkey;
    }
    OK(ibv_post_send(side->qp, &wr, &bad));
}

static inline void arrives(struct side *from, struct side *to)
{
    EQUAL(completion(from->q.cq).status, IBV_WC_SUCCESS);
    EQUAL(completion(to->q.cq).status, IBV_WC_SUCCESS);
    OK(memcmp(to->q.buffer + 64, &from->qp->qp_num, 4));
}

static inline void pass(struct side *from, struct side *to)
{
    expect(to);
    post(from, NULL);
    arrives(from, to);
}

static inline void join(struct side *one, struct side *other)
{
    to_rts(one, other, 0, 0);
    to_rts(other, one, 0, 0);
}

/* Waits until the JSON of `iwarp stat` for this process matches. */
static inline void await_stat(const char *pattern)
{
    char command[512];
    snprintf(command, sizeof command, "$IWARP_INTEROP_BINARY stat --json %d | tr -d '\\n' | grep -q '%s'",
             getpid(), pattern);
    for (long end = now_ms() + PATIENCE_MS; system(command) != 0;)
        if (now_ms() > end)
            FAIL("stat never shows %s", pattern);
}

/* Has later steps name this GID of the device's at both ends. */
static inline void choose_gid(struct side *side, int index)
{
    chosen.ah_attr.is_global = 1;
    chosen.ah_attr.grh.sgid_index = index;
    OK(ibv_query_gid(side->q.context, 1, index, &chosen.ah_attr.grh.dgid));
}
