/* Work requests: their completions, and what becomes of wrong ones. */
#include "fixture.h"

static struct pair p;
static struct ibv_sge local;

/* A request from the start of the client's buffer to the start of the server's. */
static struct ibv_send_wr request(enum ibv_wr_opcode opcode, uint32_t length)
{
    local = (struct ibv_sge){(uintptr_t)p.client.q.buffer, length, p.client.q.mr->lkey};
    struct ibv_send_wr wr = {.wr_id = 42, .sg_list = &local, .num_sge = 1, .opcode = opcode};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
        wr.wr.atomic.remote_addr = (uintptr_t)p.server.q.buffer;
        wr.wr.atomic.rkey = p.server.q.mr->rkey;
    } else {
        wr.wr.rdma.remote_addr = (uintptr_t)p.server.q.buffer;
        wr.wr.rdma.rkey = p.server.q.mr->rkey;
    }
    return wr;
}

static struct ibv_wc perform(struct ibv_send_wr wr)
{
    struct ibv_send_wr *bad;
    OK(ibv_post_send(p.client.id->qp, &wr, &bad));
    struct ibv_wc wc = completion(p.client.q.cq);
    EQUAL(wc.wr_id, wr.wr_id);
    return wc;
}

static void succeed(struct ibv_send_wr wr, enum ibv_wc_opcode opcode)
{
    struct ibv_wc wc = perform(wr);
    EQUAL(wc.status, IBV_WC_SUCCESS);
    EQUAL(wc.opcode, opcode);
}

TEST(write_then_read)
{
    p = connected();
    strcpy(p.client.q.buffer, "there and back");
    succeed(request(IBV_WR_RDMA_WRITE, BUFFER), IBV_WC_RDMA_WRITE);
    memset(p.client.q.buffer, 0, BUFFER);
    succeed(request(IBV_WR_RDMA_READ, BUFFER), IBV_WC_RDMA_READ);
    OK(strcmp(p.client.q.buffer, "there and back"));
}

TEST(write_with_immediate)
{
    p = connected();
    post_receive(&p.server, 0);
    strcpy(p.client.q.buffer, "data");
    struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE_WITH_IMM, 5);
    wr.imm_data = htonl(0x01020304);
    succeed(wr, IBV_WC_RDMA_WRITE);
    struct ibv_wc wc = completion(p.server.q.cq);
    EQUAL(wc.status, IBV_WC_SUCCESS);
    EQUAL(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    EQUAL(wc.wc_flags, IBV_WC_WITH_IMM);
    EQUAL(wc.imm_data, wr.imm_data);
    EQUAL(wc.byte_len, 5);
    OK(strcmp(p.server.q.buffer, "data"));
}

TEST(atomics)
{
    p = connected();
    uint64_t *word = (uint64_t *)p.server.q.buffer, *old = (uint64_t *)p.client.q.buffer;
    *word = 40;
    struct ibv_send_wr wr = request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    wr.wr.atomic.compare_add = 2;
    succeed(wr, IBV_WC_FETCH_ADD);
    CHECK(*old == 40 && *word == 42);
    wr = request(IBV_WR_ATOMIC_CMP_AND_SWP, 8);
    wr.wr.atomic.compare_add = 42;
    wr.wr.atomic.swap = 7;
    succeed(wr, IBV_WC_COMP_SWAP);
    CHECK(*old == 42 && *word == 7);
}

/* The request before a wrong one is carried out, and the one after it is not. */
static void expect_bad_send(struct ibv_send_wr wrong)
{
    struct ibv_send_wr first = {.wr_id = 1, .opcode = IBV_WR_RDMA_WRITE, .next = &wrong};
    struct ibv_send_wr last = {.wr_id = 3, .opcode = IBV_WR_RDMA_WRITE}, *bad = NULL;
    wrong.next = &last;
    EQUAL(ibv_post_send(p.client.id->qp, &first, &bad), EINVAL);
    CHECK(bad == &wrong);
    EQUAL(completion(p.client.q.cq).wr_id, 1);
    exchange(&p.client, &p.server);
    OK(ibv_poll_cq(p.client.q.cq, 1, &(struct ibv_wc){0}));
}

TEST(bad_sends)
{
    p = connected();
    struct ibv_sge many[3] = {0};
    expect_bad_send(request(99, 1));
    expect_bad_send(request(IBV_WR_ATOMIC_FETCH_AND_ADD, 4));
    expect_bad_send((struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = many, .num_sge = 3});
    expect_bad_send((struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = many, .num_sge = -1});
    expect_bad_send((struct ibv_send_wr){.opcode = IBV_WR_SEND, .num_sge = 1});
    expect_bad_send((struct ibv_send_wr){.opcode = IBV_WR_BIND_MW});
    struct ibv_send_wr too_long = request(IBV_WR_SEND, BUFFER);
    too_long.send_flags = IBV_SEND_INLINE;
    expect_bad_send(too_long);
}

TEST(bad_receives)
{
    p = connected();
    struct ibv_sge many[3] = {0};
    struct ibv_recv_wr wide = {.sg_list = many, .num_sge = 3}, list[DEPTH + 2] = {0}, *bad = NULL;
    EQUAL(ibv_post_recv(p.server.id->qp, &wide, &bad), EINVAL);
    CHECK(bad == &wide);
    for (size_t i = 1; i < COUNT(list); i++)
        list[i - 1].next = &list[i];
    EQUAL(ibv_post_recv(p.server.id->qp, list, &bad), ENOMEM);
    CHECK(bad == &list[DEPTH]);
}

TEST(full_send_queue)
{
    p = connected();
    struct ibv_send_wr list[DEPTH + 2], *bad = NULL;
    for (size_t i = 0; i < COUNT(list); i++) {
        list[i] = request(IBV_WR_RDMA_READ, 1);
        list[i].next = i + 1 < COUNT(list) ? &list[i + 1] : NULL;
    }
    EQUAL(ibv_post_send(p.client.id->qp, list, &bad), ENOMEM);
    CHECK(bad == &list[DEPTH]);
    for (int i = 0; i < DEPTH; i++)
        EQUAL(completion(p.client.q.cq).status, IBV_WC_SUCCESS);
}

/* Both ends get an asynchronous event and are disconnected, and later work is flushed. */
static void expect_termination(enum ibv_event_type at_client, enum ibv_event_type at_server)
{
    struct ibv_async_event events[2];
    for (size_t i = 0; i < COUNT(events); i++) {
        OK(ibv_get_async_event(p.server.id->verbs, &events[i]));
        ibv_ack_async_event(&events[i]);
    }
    int server = events[1].element.qp == p.server.id->qp;
    CHECK(events[server].element.qp == p.server.id->qp);
    CHECK(events[!server].element.qp == p.client.id->qp);
    EQUAL(events[server].event_type, at_server);
    EQUAL(events[!server].event_type, at_client);
    await(p.client.id, RDMA_CM_EVENT_DISCONNECTED);
    await(p.server.id, RDMA_CM_EVENT_DISCONNECTED);
    EQUAL(state_of(p.client.id->qp), IBV_QPS_ERR);
    EQUAL(state_of(p.server.id->qp), IBV_QPS_ERR);
    EQUAL(perform(request(IBV_WR_SEND, 1)).status, IBV_WC_WR_FLUSH_ERR);
}

static void expect_violation(struct ibv_send_wr wr)
{
    static const char untouched[BUFFER];
    memset(p.client.q.buffer, 0xff, BUFFER);
    enum ibv_wc_status status = perform(wr).status;
    /* iWARP does not acknowledge a Write, which may complete once TCP has it. */
    if (wr.opcode != IBV_WR_RDMA_WRITE || status != IBV_WC_SUCCESS)
        EQUAL(status, IBV_WC_REM_ACCESS_ERR);
    expect_termination(IBV_EVENT_QP_FATAL, IBV_EVENT_QP_ACCESS_ERR);
    OK(memcmp(p.server.q.buffer, untouched, BUFFER));
}

static void without_right(enum ibv_wr_opcode opcode, int right)
{
    p = connected();
    struct queues *q = &p.server.q;
    CHECK(q->mr = ibv_reg_mr(q->pd, q->buffer, BUFFER, ALL_ACCESS & ~right));
    expect_violation(request(opcode, 8));
}

TEST(read_without_right) { without_right(IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ); }
TEST(write_without_right) { without_right(IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE); }
TEST(atomic_without_right) { without_right(IBV_WR_ATOMIC_CMP_AND_SWP, IBV_ACCESS_REMOTE_ATOMIC); }

TEST(write_past_the_end)
{
    p = connected();
    struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 8);
    wr.wr.rdma.remote_addr += BUFFER - 7;
    expect_violation(wr);
}

TEST(read_after_deregistration)
{
    p = connected();
    struct ibv_send_wr wr = request(IBV_WR_RDMA_READ, 8);
    OK(ibv_dereg_mr(p.server.q.mr));
    p.server.q.mr = p.client.q.mr;
    expect_violation(wr);
}

TEST(read_from_another_domain)
{
    p = connected();
    CHECK(p.server.q.mr = ibv_reg_mr(p.client.q.pd, p.server.q.buffer, BUFFER, ALL_ACCESS));
    expect_violation(request(IBV_WR_RDMA_READ, 8));
}

TEST(send_longer_than_its_receive)
{
    p = connected();
    post_receive(&p.server, 4);
    perform(request(IBV_WR_SEND, 5));
    EQUAL(completion(p.server.q.cq).status, IBV_WC_LOC_LEN_ERR);
    expect_termination(IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR);
}

/* The request before it succeeds, and the one after it is flushed. */
static void expect_protection_error(struct ibv_send_wr wrong)
{
    struct ibv_send_wr first = {.wr_id = 1, .opcode = IBV_WR_RDMA_WRITE, .next = &wrong};
    struct ibv_send_wr last = {.wr_id = 3, .opcode = IBV_WR_RDMA_WRITE};
    wrong.next = &last;
    succeed(first, IBV_WC_RDMA_WRITE);
    struct ibv_wc wc = completion(p.client.q.cq);
    EQUAL(wc.wr_id, wrong.wr_id);
    EQUAL(wc.status, IBV_WC_LOC_PROT_ERR);
    EQUAL(completion(p.client.q.cq).status, IBV_WC_WR_FLUSH_ERR);
    await(p.client.id, RDMA_CM_EVENT_DISCONNECTED);
    await(p.server.id, RDMA_CM_EVENT_DISCONNECTED);
    EQUAL(state_of(p.client.id->qp), IBV_QPS_ERR);
}

TEST(wrong_local_key_fails_in_a_completion)
{
    enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};
    for (size_t i = 0; i < COUNT(opcodes); i++) {
        p = connected();
        struct ibv_send_wr wr = request(opcodes[i], 1);
        local.lkey = ~local.lkey;
        expect_protection_error(wr);
    }
}

TEST(source_past_the_end_fails_in_a_completion)
{
    p = connected();
    expect_protection_error(request(IBV_WR_RDMA_WRITE, BUFFER + 1));
}

/* Sends `length` bytes to a receive of BUFFER bytes, of which 8 are in its region. */
static struct ibv_wc receive_with_overhang(uint32_t length)
{
    static const char untouched[BUFFER - 8];
    p = connected();
    struct ibv_mr *mr = ibv_reg_mr(p.server.q.pd, p.server.q.buffer, 8, IBV_ACCESS_LOCAL_WRITE);
    CHECK(mr);
    struct ibv_sge sge = {(uintptr_t)mr->addr, BUFFER, mr->lkey};
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;
    OK(ibv_post_recv(p.server.id->qp, &wr, &bad));
    memset(p.client.q.buffer, 0xff, BUFFER);
    post_send(&p.client, length, 0);
    struct ibv_wc wc = completion(p.server.q.cq);
    OK(memcmp(p.server.q.buffer + 8, untouched, sizeof untouched));
    return wc;
}

TEST(a_receive_may_overhang_its_region)
{
    struct ibv_wc wc = receive_with_overhang(8);
    EQUAL(wc.status, IBV_WC_SUCCESS);
    EQUAL(wc.byte_len, 8);
    OK(memcmp(p.server.q.buffer, p.client.q.buffer, 8));
}

TEST(a_message_may_not_overhang_the_region)
{
    EQUAL(receive_with_overhang(9).status, IBV_WC_LOC_PROT_ERR);
}

TEST(a_receive_with_a_wrong_key_fails_when_it_is_needed)
{
    p = connected();
    struct ibv_sge sge = {(uintptr_t)p.server.q.buffer, BUFFER, ~p.server.q.mr->lkey};
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;
    OK(ibv_post_recv(p.server.id->qp, &wr, &bad));
    succeed(request(IBV_WR_RDMA_READ, 1), IBV_WC_RDMA_READ);
    post_send(&p.client, 1, 0);
    EQUAL(completion(p.server.q.cq).status, IBV_WC_LOC_PROT_ERR);
}
