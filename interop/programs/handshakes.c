/* rdma_cm: the terms of a connection, and what may happen while it is being made. */
#include "crowd.h"
#include "tasks.h"

static struct ibv_qp_attr attributes_of(struct end *end)
{
    struct ibv_qp_attr attributes;
    struct ibv_qp_init_attr initial;
    int mask = IBV_QP_PATH_MTU | IBV_QP_PORT | IBV_QP_AV | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
               IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC;
    OK(ibv_query_qp(end->id->qp, &attributes, mask, &initial));
    return attributes;
}

TEST(query_qp_reports_the_connection)
{
    struct rdma_conn_param offer = {
        .responder_resources = 2, .initiator_depth = 5, .retry_count = 3, .rnr_retry_count = 6,
    };
    struct rdma_conn_param answer = {.responder_resources = 5, .initiator_depth = 2};
    struct pair p = connected_with(&offer, &answer);
    struct ibv_qp_attr client = attributes_of(&p.client), server = attributes_of(&p.server);
    CHECK(client.max_rd_atomic == 5 && client.max_dest_rd_atomic == 2);
    CHECK(server.max_rd_atomic == 2 && server.max_dest_rd_atomic == 5);
    CHECK(client.retry_cnt == 3 && client.rnr_retry == 6);
    CHECK(client.path_mtu >= IBV_MTU_256 && client.port_num == 1);
    OK(memcmp(&client.ah_attr.grh.dgid, &p.client.id->route.addr.addr.ibaddr.dgid, 16));
}

/* A server that never reads leaves its depths at zero, and Linux's drivers raise them. */
TEST(accepting_with_zero_depths_serves_reads)
{
    struct pair p = connected_with(NULL, &(struct rdma_conn_param){0});
    strcpy(p.server.q.buffer, "served");
    OK(rdma_post_read(p.client.id, NULL, p.client.q.buffer, BUFFER, p.client.q.mr, 0,
                      (uintptr_t)p.server.q.buffer, p.server.q.mr->rkey));
    EQUAL(completion(p.client.q.cq).status, IBV_WC_SUCCESS);
    OK(strcmp(p.client.q.buffer, "served"));
}

static struct end connecting_to(struct rdma_cm_id *listener, const char *data, uint8_t length)
{
    struct end client = aimed_at(rdma_get_local_addr(listener));
    OK(rdma_connect(client.id, &(struct rdma_conn_param){.private_data = data, length}));
    return client;
}

static void expect_padded(struct rdma_cm_event *event, const char *text)
{
    char padded[UINT8_MAX] = "";
    EQUAL(event->param.conn.private_data_len, strlen(text));
    OK(memcmp(event->param.conn.private_data, strcpy(padded, text), sizeof padded));
}

/* Programs print strings that were sent without their terminator. */
TEST(zeros_follow_private_data)
{
    const char *text = "exactly twenty-four long";
    struct rdma_conn_param terms = {.private_data = text, strlen(text)};
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    for (int accepts = 0; accepts < 2; accepts++) {
        struct end client = connecting_to(listener, text, strlen(text));
        struct rdma_cm_event *event = next_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
        expect_padded(event, text);
        struct rdma_cm_id *id = with_qp(event->id).id;
        OK(accepts ? rdma_accept(id, &terms) : rdma_reject(id, text, strlen(text)));
        enum rdma_cm_event_type outcome = accepts ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_REJECTED;
        expect_padded(next_event(client.id->channel, outcome), text);
    }
}

TEST(null_private_data_is_none_whatever_its_length)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = connecting_to(listener, NULL, 8);
    struct rdma_cm_event *event = next_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    OK(event->param.conn.private_data_len);
    OK(rdma_reject(event->id, NULL, 8));
    OK(next_event(client.id->channel, RDMA_CM_EVENT_REJECTED)->param.conn.private_data_len);
}

TEST(a_connect_that_has_failed_at_once_can_be_repeated)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = aimed_at(rdma_get_local_addr(listener));
    OK(ibv_modify_qp(client.id->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    FAILS(rdma_connect(client.id, NULL), -1, EINVAL);
    rdma_destroy_qp(client.id);
    client = with_qp(client.id);
    OK(rdma_connect(client.id, NULL));
    struct pair p = accepted(listener, client, NULL);
    exchange(&p.client, &p.server);
}

TEST(an_undecided_request_may_be_disconnected)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = connecting_to(listener, NULL, 0);
    struct rdma_cm_id *request = next_request(listener);
    OK(rdma_disconnect(request));
    OK(rdma_destroy_id(request));
    CHECK(await(client.id, RDMA_CM_EVENT_REJECTED) < 0);
}

static void expect_a_brief_connection(struct end *client, struct end *server)
{
    struct end *ends[] = {client, server};
    for (size_t i = 0; i < COUNT(ends); i++) {
        OK(await(ends[i]->id, RDMA_CM_EVENT_ESTABLISHED));
        OK(await(ends[i]->id, RDMA_CM_EVENT_DISCONNECTED));
    }
}

TEST(a_disconnect_just_after_connecting_waits_for_the_connection)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = connecting_to(listener, NULL, 0);
    OK(rdma_disconnect(client.id));
    struct end server = with_qp(next_request(listener));
    OK(rdma_accept(server.id, NULL));
    expect_a_brief_connection(&client, &server);
}

TEST(a_disconnect_just_after_accepting_waits_for_the_connection)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = connecting_to(listener, NULL, 0), server = with_qp(next_request(listener));
    OK(rdma_accept(server.id, NULL));
    OK(rdma_disconnect(server.id));
    expect_a_brief_connection(&client, &server);
}

/* This is how rdma_disconnect begins on iWARP, and programs with their own queue pairs copy it. */
TEST(draining_is_allowed_after_the_end)
{
    struct pair p = connected();
    struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD};
    OK(ibv_modify_qp(p.client.id->qp, &drain, IBV_QP_STATE));
    OK(await(p.server.id, RDMA_CM_EVENT_DISCONNECTED));
    OK(ibv_modify_qp(p.server.id->qp, &drain, IBV_QP_STATE));
    EQUAL(state_of(p.server.id->qp), IBV_QPS_ERR);
}

/* QUIRK(late-listener) */
TEST(a_listener_may_be_a_little_late)
{
    struct rdma_cm_id *listener = make_id();
    OK(rdma_bind_addr(listener, address("127.0.0.1", 0)));
    struct end client = connecting_to(listener, NULL, 0);
    CHECK(!readable(client.id->channel->fd, 10));
    OK(rdma_listen(listener, 1));
    struct pair p = accepted(listener, client, NULL);
    exchange(&p.client, &p.server);
}

/* The target of QEMU's postcopy migration counts on this. */
TEST(established_precedes_the_clients_next_request)
{
    enum { CONNECTIONS = 300 };
    struct crowd crowd = make_crowd();
    if (fork_child() == 0) {
        static struct end clients[CONNECTIONS];
        crowd.channel = rdma_create_event_channel();
        crowd.q = make_queues(rdma_get_devices(NULL)[0]);
        for (int i = 0; i < CONNECTIONS; i++)
            clients[i] = newcomer(&crowd);
        for (int i = 0; i < CONNECTIONS; i++) {
            OK(rdma_connect(clients[i].id, NULL));
            OK(await(clients[i].id, RDMA_CM_EVENT_ESTABLISHED));
        }
        pause();
    }
    for (int i = 0; i < CONNECTIONS; i++) {
        struct end server = member(&crowd, next_request(crowd.listener));
        OK(rdma_accept(server.id, NULL));
        OK(await(server.id, RDMA_CM_EVENT_ESTABLISHED));
    }
}
