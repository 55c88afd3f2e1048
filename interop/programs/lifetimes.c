/* Destruction at awkward moments. Each test frees all that it made, so any leak is the library's. */
#include "tasks.h"

static void destroy_id(struct rdma_cm_id *id)
{
    struct rdma_event_channel *channel = id->channel;
    OK(rdma_destroy_id(id));
    rdma_destroy_event_channel(channel);
}

static void destroy_client(struct end *client)
{
    rdma_destroy_qp(client->id);
    destroy_queues(&client->q);
    destroy_id(client->id);
}

static struct end connecting_to(struct rdma_cm_id *listener)
{
    struct end client = aimed_at(address("127.0.0.1", rdma_get_src_port(listener)));
    post_receive(&client, BUFFER);
    OK(rdma_connect(client.id, &(struct rdma_conn_param){.private_data = "?", .private_data_len = 2}));
    return client;
}

TEST(every_parent_refuses_to_go_first)
{
    struct queues q = make_queues(open_device());
    struct ibv_qp_init_attr asked = qp_attributes(q.cq);
    CHECK(asked.srq = ibv_create_srq(q.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}}));
    struct ibv_qp *qp = ibv_create_qp(q.pd, &asked);
    struct ibv_mw *mw = ibv_alloc_mw(q.pd, IBV_MW_TYPE_2);
    CHECK(qp && mw);
    struct ibv_recv_wr receive = {0}, *bad;
    OK(ibv_post_srq_recv(asked.srq, &receive, &bad));
    EQUAL(ibv_destroy_cq(q.cq), EBUSY);
    EQUAL(ibv_destroy_srq(asked.srq), EBUSY);
    EQUAL(ibv_destroy_comp_channel(q.channel), EBUSY);
    EQUAL(ibv_dealloc_pd(q.pd), EBUSY);
    OK(ibv_resize_cq(q.cq, 8 * DEPTH));
    OK(ibv_destroy_qp(qp));
    OK(ibv_destroy_srq(asked.srq));
    OK(ibv_dealloc_mw(mw));
    destroy_queues(&q);
    OK(ibv_close_device(q.context));
}

TEST(with_work_completions_and_events_outstanding)
{
    struct pair p = connected();
    EQUAL(ibv_destroy_cq(p.server.q.cq), EBUSY);
    EQUAL(ibv_dealloc_pd(p.server.q.pd), EBUSY);
    exchange(&p.client, &p.server);
    OK(ibv_req_notify_cq(p.server.q.cq, 0));
    post_receive(&p.server, BUFFER);
    post_receive(&p.client, BUFFER);
    /* The second finds no receive, and is held. */
    post_send(&p.client, BUFFER, 0);
    post_send(&p.client, BUFFER, 0);
    CHECK(readable(p.server.q.channel->fd, PATIENCE_MS));
    destroy_pair(&p);
}

TEST(memory_is_freed_under_a_peer_that_uses_it)
{
    struct pair p = connected();
    char *gone = calloc(1, BUFFER);
    struct ibv_mr *mr = ibv_reg_mr(p.server.q.pd, gone, BUFFER, ALL_ACCESS);
    CHECK(mr);
    uintptr_t start = (uintptr_t)gone;
    uint32_t key = mr->rkey;
    struct end *peer = &p.client;
    for (enum ibv_wc_status status = IBV_WC_SUCCESS; status == IBV_WC_SUCCESS; mr = NULL) {
        OK(rdma_post_write(peer->id, NULL, peer->q.buffer, BUFFER, peer->q.mr, 0, start, key));
        OK(rdma_post_read(peer->id, NULL, peer->q.buffer, BUFFER, peer->q.mr, 0, start, key));
        if (mr) {
            OK(ibv_dereg_mr(mr));
            free(gone);
        }
        completion(peer->q.cq);
        status = completion(peer->q.cq).status;
        CHECK(mr || status != IBV_WC_SUCCESS);
    }
    destroy_pair(&p);
}

TEST(after_a_disconnect_whose_events_are_not_taken)
{
    struct pair p = connected();
    post_receive(&p.server, BUFFER);
    OK(rdma_disconnect(p.client.id));
    EQUAL(completion(p.server.q.cq).status, IBV_WC_WR_FLUSH_ERR);
    CHECK(readable(p.client.id->channel->fd, PATIENCE_MS));
    destroy_pair(&p);
}

TEST(after_a_rejection)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = connecting_to(listener);
    struct rdma_cm_id *request = next_request(listener);
    OK(rdma_reject(request, "no", 3));
    OK(rdma_destroy_id(request));
    await(client.id, RDMA_CM_EVENT_REJECTED);
    destroy_client(&client);
    destroy_id(listener);
}

TEST(in_the_middle_of_a_handshake)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = connecting_to(listener);
    CHECK(readable(listener->channel->fd, PATIENCE_MS));
    destroy_client(&client);
    destroy_id(listener);
}

TEST(an_endpoint_with_queues_of_its_own)
{
    struct rdma_addrinfo *found, hints = {.ai_port_space = RDMA_PS_TCP};
    struct ibv_qp_init_attr attributes = qp_attributes(NULL);
    struct rdma_cm_id *id;
    OK(rdma_getaddrinfo("127.0.0.1", "7", &hints, &found));
    OK(rdma_create_ep(&id, found, NULL, &attributes));
    rdma_freeaddrinfo(found);
    CHECK(id->qp && id->send_cq && id->recv_cq);
    rdma_destroy_ep(id);
    rdma_free_devices(rdma_get_devices(NULL));
}

/* rdma_destroy_qp frees what the identifier's fields name, and each object once. */
TEST(an_identifier_with_one_queue_in_both_fields)
{
    struct end end = aimed_at(address("127.0.0.1", htons(7)));
    end.id->send_cq = end.id->recv_cq = end.q.cq;
    end.id->send_cq_channel = end.id->recv_cq_channel = end.q.channel;
    int fd = end.q.channel->fd;
    rdma_destroy_qp(end.id);
    FAILS(fcntl(fd, F_GETFD), -1, EBADF);
    OK(ibv_dereg_mr(end.q.mr));
    OK(ibv_dealloc_pd(end.q.pd));
    free(end.q.buffer);
    destroy_id(end.id);
}

static void *take_completion_events(void *channel)
{
    struct ibv_cq *cq;
    void *context;
    while (ibv_get_cq_event(channel, &cq, &context) == 0)
        ibv_ack_cq_events(cq, 1);
    return NULL;
}

static void *take_asynchronous_events(void *context)
{
    struct ibv_async_event event;
    while (ibv_get_async_event(context, &event) == 0)
        ibv_ack_async_event(&event);
    return NULL;
}

/* Programs wake their event threads by a flush, and destroy everything without joining them. */
TEST(under_threads_that_take_events)
{
    for (int round = 0; round < 20; round++) {
        struct queues q = make_queues(open_device());
        struct ibv_qp_init_attr asked = qp_attributes(q.cq);
        OK(ibv_resize_cq(q.cq, 1));
        struct ibv_qp *qp = ibv_create_qp(q.pd, &asked);
        CHECK(qp);
        struct ibv_recv_wr empty = {0}, *bad;
        /* Their flush overflows the queue, which is an asynchronous event. */
        for (int i = 0; i <= q.cq->cqe; i++)
            OK(ibv_post_recv(qp, &empty, &bad));
        OK(ibv_req_notify_cq(q.cq, 0));
        struct sleeper takers[] = {
            start_sleeper(take_completion_events, q.channel),
            start_sleeper(take_asynchronous_events, q.context),
        };
        OK(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
        OK(ibv_destroy_qp(qp));
        destroy_queues(&q);
        OK(ibv_close_device(q.context));
        for (size_t i = 0; i < COUNT(takers); i++) {
            await_sleep(takers[i].id);
            OK(pthread_cancel(takers[i].thread));
            OK(pthread_join(takers[i].thread, NULL));
        }
    }
}

/* Each part of a result is from malloc, so a program may keep one, or put in its own. */
TEST(an_address_that_outlives_its_result)
{
    struct rdma_addrinfo *found;
    OK(rdma_getaddrinfo("127.0.0.1", "7", NULL, &found));
    struct sockaddr *kept = found->ai_dst_addr;
    found->ai_dst_addr = NULL;
    found->ai_dst_canonname = strdup("ours");
    OK(rdma_getaddrinfo("127.0.0.1", "8", NULL, &found->ai_next));
    rdma_freeaddrinfo(found);
    OK(memcmp(kept, address("127.0.0.1", htons(7)), sizeof(struct sockaddr_in)));
    free(kept);
}
