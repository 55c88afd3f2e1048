/* Immediates, atomics, shared receive queues, windows, and the rarer sides of completion queues. */
#include "fixture.h"

static struct ibv_wc success(struct ibv_cq *cq, enum ibv_wc_opcode opcode)
{
    struct ibv_wc wc = completion(cq);
    EQUAL(wc.status, IBV_WC_SUCCESS);
    EQUAL(wc.opcode, opcode);
    return wc;
}

/* Posts a request for the first `length` bytes of the end's buffer. */
static void post(struct end *end, struct ibv_send_wr wr, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)end->q.buffer, length, end->q.mr->lkey};
    struct ibv_send_wr *bad;
    wr.sg_list = &sge;
    wr.num_sge = length > 0;
    OK(ibv_post_send(end->id->qp, &wr, &bad));
}

/* Takes events up to one of this type, and returns it acknowledged. */
static struct ibv_async_event async_event(struct ibv_context *context, enum ibv_event_type type)
{
    struct ibv_async_event event;
    do {
        if (!readable(context->async_fd, PATIENCE_MS))
            FAIL("no event says \"%s\"", ibv_event_type_str(type));
        OK(ibv_get_async_event(context, &event));
        ibv_ack_async_event(&event);
    } while (event.event_type != type);
    return event;
}

/* Reads 8 bytes of the server's into the client's buffer. */
static enum ibv_wc_status read_word(struct pair *p, uint64_t from, uint32_t key)
{
    post(&p->client, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ, .wr.rdma = {from, key}}, 8);
    return completion(p->client.q.cq).status;
}

TEST(write_with_immediate)
{
    struct pair p = connected();
    strcpy(p.client.q.buffer, "written");
    for (uint32_t length = 0; length <= 8; length += 8) {
        OK(rdma_post_recvv(p.server.id, NULL, NULL, 0));
        struct ibv_send_wr wr = {
            .opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .imm_data = htonl(0x01020304),
            .wr.rdma = {(uintptr_t)p.server.q.buffer, p.server.q.mr->rkey},
        };
        post(&p.client, wr, length);
        success(p.client.q.cq, IBV_WC_RDMA_WRITE);
        struct ibv_wc wc = success(p.server.q.cq, IBV_WC_RECV_RDMA_WITH_IMM);
        EQUAL(wc.wc_flags, IBV_WC_WITH_IMM);
        EQUAL(ntohl(wc.imm_data), 0x01020304);
        EQUAL(wc.byte_len, length);
    }
    OK(strcmp(p.server.q.buffer, "written"));
    exchange(&p.client, &p.server);
}

TEST(send_with_immediate)
{
    struct pair p = connected();
    OK(ibv_req_notify_cq(p.server.q.cq, 1));
    const int flags[] = {0, IBV_SEND_INLINE, IBV_SEND_SOLICITED};
    for (size_t i = 0; i < COUNT(flags); i++) {
        CHECK(!readable(p.server.q.channel->fd, 0));
        post_receive(&p.server, BUFFER);
        sprintf(p.client.q.buffer, "sent %zu", i);
        struct ibv_send_wr wr = {.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = htonl(i), .send_flags = flags[i]};
        post(&p.client, wr, 8);
        success(p.client.q.cq, IBV_WC_SEND);
        struct ibv_wc wc = success(p.server.q.cq, IBV_WC_RECV);
        CHECK(wc.wc_flags == IBV_WC_WITH_IMM && ntohl(wc.imm_data) == i && wc.byte_len == 8);
        OK(strcmp(p.server.q.buffer, p.client.q.buffer));
    }
    CHECK(readable(p.server.q.channel->fd, PATIENCE_MS));
}

static void post_atomic(struct pair *p, enum ibv_wr_opcode opcode, size_t offset,
                        uint64_t compare_add, uint64_t swap)
{
    uintptr_t word = (uintptr_t)p->server.q.buffer + offset;
    struct ibv_send_wr wr = {
        .opcode = opcode, .wr.atomic = {word, compare_add, swap, p->server.q.mr->rkey},
    };
    post(&p->client, wr, 8);
}

TEST(atomics)
{
    struct pair p = connected();
    uint64_t *word = (uint64_t *)p.server.q.buffer, *old = (uint64_t *)p.client.q.buffer;
    *word = 255;
    post_atomic(&p, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 2, 0);
    EQUAL(success(p.client.q.cq, IBV_WC_FETCH_ADD).byte_len, 8);
    CHECK(*old == 255 && *word == 257);
    post_atomic(&p, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 255, 9);
    success(p.client.q.cq, IBV_WC_COMP_SWAP);
    CHECK(*old == 257 && *word == 257);
    post_atomic(&p, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 257, 9);
    success(p.client.q.cq, IBV_WC_COMP_SWAP);
    CHECK(*old == 257 && *word == 9);
    post_atomic(&p, IBV_WR_ATOMIC_FETCH_AND_ADD, 4, 1, 0);
    CHECK(completion(p.client.q.cq).status != IBV_WC_SUCCESS);
    CHECK(word[0] == 9 && word[1] == 0);
}

/* A connection whose server takes its receives from `srq`. */
static struct pair sharing(struct rdma_cm_id *listener, struct queues q, struct ibv_srq *srq)
{
    struct pair p = {listener, aimed_at(address("127.0.0.1", rdma_get_src_port(listener))), {0}};
    OK(rdma_connect(p.client.id, NULL));
    p.server = (struct end){next_request(listener), q};
    struct ibv_qp_init_attr attributes = qp_attributes(q.cq);
    attributes.srq = srq;
    OK(rdma_create_qp(p.server.id, q.pd, &attributes));
    OK(rdma_accept(p.server.id, NULL));
    OK(await(p.client.id, RDMA_CM_EVENT_ESTABLISHED));
    OK(await(p.server.id, RDMA_CM_EVENT_ESTABLISHED));
    return p;
}

/* Passes a Send, and returns the id of the receive that it filled. */
static uint64_t deliver(struct pair *p)
{
    post_send(&p->client, 8, 0);
    success(p->client.q.cq, IBV_WC_SEND);
    struct ibv_wc wc = success(p->server.q.cq, IBV_WC_RECV);
    EQUAL(wc.qp_num, p->server.id->qp->qp_num);
    return wc.wr_id;
}

TEST(shared_receive_queue)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct queues q = make_queues(listener->verbs);
    struct ibv_srq *srq = ibv_create_srq(q.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}});
    CHECK(srq);
    struct pair first = sharing(listener, q, srq), second = sharing(listener, q, srq);
    for (uint64_t id = 0; id < DEPTH; id++) {
        struct ibv_sge sge = {(uintptr_t)q.buffer, BUFFER, q.mr->lkey};
        struct ibv_recv_wr wr = {id, NULL, &sge, 1}, *bad;
        OK(ibv_post_srq_recv(srq, &wr, &bad));
    }
    struct ibv_srq_attr attributes = {.srq_limit = DEPTH - 1};
    OK(ibv_modify_srq(srq, &attributes, IBV_SRQ_LIMIT));
    EQUAL(deliver(&second), 0);
    CHECK(!readable(q.context->async_fd, 0));
    EQUAL(deliver(&first), 1);
    CHECK(async_event(q.context, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == srq);
    OK(ibv_query_srq(srq, &attributes));
    EQUAL(attributes.srq_limit, 0);

    OK(rdma_disconnect(first.client.id));
    CHECK(async_event(q.context, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == first.server.id->qp);
    EQUAL(deliver(&second), 2);
    EQUAL(ibv_destroy_srq(srq), EBUSY);
    rdma_destroy_qp(first.server.id);
    rdma_destroy_qp(second.server.id);
    OK(ibv_destroy_srq(srq));
}

/* Opens the word at the start of `mr` to the client, and returns the key. */
static uint32_t bind_window(struct pair *p, struct ibv_mw *mw, struct ibv_mr *mr, uint32_t old_key)
{
    uint32_t key = ibv_inc_rkey(old_key);
    struct ibv_send_wr wr = {
        .opcode = IBV_WR_BIND_MW,
        .bind_mw = {mw, key, {mr, (uintptr_t)mr->addr, 8, IBV_ACCESS_REMOTE_READ}},
    };
    post(&p->server, wr, 0);
    success(p->server.q.cq, IBV_WC_BIND_MW);
    EQUAL(read_word(p, (uintptr_t)mr->addr, key), IBV_WC_SUCCESS);
    OK(memcmp(p->client.q.buffer, mr->addr, 8));
    return key;
}

TEST(window)
{
    struct pair p = connected();
    char secret[16] = "visible, or not";
    struct ibv_mr *mr = ibv_reg_mr(p.server.q.pd, secret, sizeof secret, IBV_ACCESS_MW_BIND);
    struct ibv_mw *mw = ibv_alloc_mw(p.server.q.pd, IBV_MW_TYPE_2);
    CHECK(mr && mw);
    uint32_t key = bind_window(&p, mw, mr, mw->rkey);
    EQUAL(ibv_dereg_mr(mr), EBUSY);

    post_receive(&p.server, BUFFER);
    post(&p.client, (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = key}, 1);
    success(p.client.q.cq, IBV_WC_SEND);
    struct ibv_wc wc = success(p.server.q.cq, IBV_WC_RECV);
    EQUAL(wc.wc_flags, IBV_WC_WITH_INV);
    EQUAL(wc.invalidated_rkey, key);

    key = bind_window(&p, mw, mr, key);
    post(&p.server, (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = key}, 0);
    success(p.server.q.cq, IBV_WC_LOCAL_INV);
    EQUAL(read_word(&p, (uintptr_t)secret, key), IBV_WC_REM_ACCESS_ERR);
    OK(ibv_dereg_mr(mr));
    OK(ibv_dealloc_mw(mw));
}

TEST(region_with_a_chosen_base)
{
    enum { BASE = 0x7000 };
    struct pair p = connected();
    char *bytes = strcpy(p.server.q.buffer, "skipped,fetched");
    struct ibv_mr *mr = ibv_reg_mr_iova(p.server.q.pd, bytes, 16, BASE, IBV_ACCESS_REMOTE_READ);
    CHECK(mr);
    EQUAL(read_word(&p, BASE + 8, mr->rkey), IBV_WC_SUCCESS);
    OK(strcmp(p.client.q.buffer, "fetched"));
    EQUAL(read_word(&p, (uintptr_t)bytes, mr->rkey), IBV_WC_REM_ACCESS_ERR);
}

TEST(solicited_only)
{
    struct pair p = connected();
    OK(ibv_req_notify_cq(p.server.q.cq, 1));
    exchange(&p.client, &p.server);
    CHECK(!readable(p.server.q.channel->fd, 0));
    post_receive(&p.server, BUFFER);
    post_send(&p.client, 1, IBV_SEND_SOLICITED);
    CHECK(readable(p.server.q.channel->fd, PATIENCE_MS));
    success(p.server.q.cq, IBV_WC_RECV);
}

/* Posts Sends, and leaves their completions in the client's queue. */
static void pile_up(struct pair *p, int count)
{
    while (count--) {
        post_receive(&p->server, BUFFER);
        post_send(&p->client, 1, 0);
        success(p->server.q.cq, IBV_WC_RECV);
    }
}

TEST(resize)
{
    struct pair p = connected();
    OK(ibv_resize_cq(p.client.q.cq, 2));
    pile_up(&p, 2);
    OK(ibv_resize_cq(p.client.q.cq, 100));
    CHECK(p.client.q.cq->cqe >= 100);
    pile_up(&p, DEPTH - 2);
    EQUAL(ibv_resize_cq(p.client.q.cq, 1), EINVAL);
    for (int i = 0; i < DEPTH; i++)
        success(p.client.q.cq, IBV_WC_SEND);
}

TEST(overflow)
{
    struct pair p = connected();
    OK(ibv_resize_cq(p.client.q.cq, 2));
    pile_up(&p, p.client.q.cq->cqe);
    post_receive(&p.server, BUFFER);
    post_send(&p.client, 1, 0);
    CHECK(async_event(p.client.q.context, IBV_EVENT_CQ_ERR).element.cq == p.client.q.cq);
    await(p.client.id, RDMA_CM_EVENT_DISCONNECTED);
}
