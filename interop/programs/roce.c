/* The events that only --mimic roce has. */
#include "direct.h"

static struct rdma_cm_id *routed_to(struct rdma_cm_id *listener)
{
    struct end end = aimed_at(rdma_get_local_addr(listener));
    rdma_destroy_qp(end.id);
    return end.id;
}

TEST(a_client_without_a_queue_pair_confirms_the_connection)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1"), *client = routed_to(listener);
    OK(rdma_connect(client, &(struct rdma_conn_param){.qp_num = 0xabcdef}));
    struct rdma_cm_id *server = next_request(listener);
    struct ibv_qp_attr path = {.qp_state = IBV_QPS_RTR};
    int mask;
    OK(rdma_init_qp_attr(server, &path, &mask));
    CHECK(mask & IBV_QP_AV && path.ah_attr.is_global && path.path_mtu == IBV_MTU_4096);
    OK(memcmp(&path.ah_attr.grh.dgid, "\0\0\0\0\0\0\0\0\0\0\xff\xff\x7f\0\0\1", 16));
    OK(rdma_accept(server, &(struct rdma_conn_param){.private_data = "yes", .private_data_len = 4}));

    struct rdma_cm_event *event = next_event(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
    OK(strcmp(event->param.conn.private_data, "yes") | rdma_ack_cm_event(event));
    await_stat("the peer.s first frame");
    CHECK(!readable(server->channel->fd, 0));
    OK(rdma_establish(client));
    await(server, RDMA_CM_EVENT_ESTABLISHED);

    OK(rdma_disconnect(client));
    struct rdma_cm_id *ids[] = {client, server};
    for (size_t i = 0; i < COUNT(ids); i++) {
        await(ids[i], RDMA_CM_EVENT_DISCONNECTED);
        await(ids[i], RDMA_CM_EVENT_TIMEWAIT_EXIT);
        OK(rdma_destroy_id(ids[i]));
    }
    await_stat("\"connections\": *\\[\\]");
}

TEST(a_client_with_its_own_queue_pair_confirms_too)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1"), *id = routed_to(listener);
    struct side client = side_on(make_queues(id->verbs), ALL_ACCESS);
    OK(rdma_connect(id, &(struct rdma_conn_param){.qp_num = client.qp->qp_num}));
    struct end end = with_qp(next_request(listener));
    struct side server = {end.q, end.id->qp};
    OK(rdma_accept(end.id, NULL));
    await(id, RDMA_CM_EVENT_CONNECT_RESPONSE);
    for (int state = IBV_QPS_RTR, mask; state <= IBV_QPS_RTS; state++) {
        struct ibv_qp_attr step = {.qp_state = state};
        OK(rdma_init_qp_attr(id, &step, &mask) || ibv_modify_qp(client.qp, &step, mask));
    }
    OK(rdma_establish(id));
    pass(&client, &server);
    pass(&server, &client);
}

TEST(a_client_whose_identifier_has_the_queue_pair_does_not)
{
    struct pair p = connected();
    exchange(&p.client, &p.server);
}

TEST(arming_counts_a_completion_that_is_neither_polled_nor_announced)
{
    struct pair p = connected();
    struct queues *q = &p.server.q;
    post_receive(&p.server, BUFFER);
    post_receive(&p.server, BUFFER);
    OK(ibv_req_notify_cq(q->cq, 0));
    for (int message = 0; message < 2; message++) {
        post_send(&p.client, 8, 0);
        if (message == 1) {
            await_stat("\"fill\": *2, *\"armed\": *false}\\]");
            OK(ibv_req_notify_cq(q->cq, 0));
        }
        CHECK(readable(q->channel->fd, PATIENCE_MS));
        OK(ibv_get_cq_event(q->channel, &(struct ibv_cq *){0}, &(void *){0}));
    }
    OK(ibv_req_notify_cq(q->cq, 0));
    CHECK(!readable(q->channel->fd, 0));
}

TEST(a_rejection_has_infinibands_reason)
{
    enum { NO_SUCH_SERVICE = 8, BY_THE_PROGRAM = 28 };
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end first = aimed_at(rdma_get_local_addr(listener)), second = aimed_at(rdma_get_local_addr(listener));
    OK(rdma_connect(first.id, NULL) || rdma_reject(next_request(listener), NULL, 0));
    EQUAL(await(first.id, RDMA_CM_EVENT_REJECTED), BY_THE_PROGRAM);
    OK(rdma_destroy_id(listener) || rdma_connect(second.id, NULL));
    EQUAL(await(second.id, RDMA_CM_EVENT_REJECTED), NO_SUCH_SERVICE);
}
