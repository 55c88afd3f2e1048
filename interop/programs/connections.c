/* rdma_cm: the events and errors of making and ending connections. */
#include "fixture.h"

static void expect_data(struct rdma_cm_event *event, const char *text)
{
    EQUAL(event->param.conn.private_data_len, strlen(text) + 1);
    OK(strcmp(event->param.conn.private_data, text));
}

static void expect_same_address(struct sockaddr *a, struct sockaddr *b)
{
    bool is_v4 = a->sa_family == AF_INET;
    OK(memcmp(a, b, is_v4 ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6)));
}

static void converse(const char *listen_ip, const char *ip, int family)
{
    struct pair p = connect_to(listen_on(listen_ip), ip);
    EQUAL(rdma_get_peer_addr(p.server.id)->sa_family, family);
    expect_same_address(rdma_get_local_addr(p.client.id), rdma_get_peer_addr(p.server.id));
    expect_same_address(rdma_get_peer_addr(p.client.id), rdma_get_local_addr(p.server.id));
    EQUAL(rdma_get_dst_port(p.client.id), rdma_get_src_port(p.listener));
    EQUAL(state_of(p.client.id->qp), IBV_QPS_RTS);
    EQUAL(state_of(p.server.id->qp), IBV_QPS_RTS);
    exchange(&p.client, &p.server);
    exchange(&p.server, &p.client);
    destroy_pair(&p);
}

TEST(ipv4) { converse("127.0.0.1", "127.0.0.1", AF_INET); }
TEST(ipv4_wildcard) { converse("0.0.0.0", "127.0.0.1", AF_INET); }
TEST(ipv6) { converse("::1", "::1", AF_INET6); }
TEST(ipv6_wildcard) { converse("::", "::1", AF_INET6); }

TEST(server_sends_first)
{
    struct pair p = connected();
    exchange(&p.server, &p.client);
}

TEST(type_of_service_set_after_resolving)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = aimed_at(rdma_get_local_addr(listener));
    uint8_t class = 0x20;
    OK(rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &class, 1));
    OK(rdma_connect(client.id, NULL));
    accepted(listener, client, NULL);
    int found = -1;
    for (int fd = 0; fd < 100; fd++) {
        struct sockaddr_in local;
        if (!getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof local}) &&
            local.sin_family == AF_INET && local.sin_port == rdma_get_src_port(client.id))
            OK(getsockopt(fd, IPPROTO_IP, IP_TOS, &found, &(socklen_t){sizeof found}));
    }
    EQUAL(found, class);
}

TEST(private_data_and_depths)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    listener->context = &listener;
    struct end client = aimed_at(rdma_get_local_addr(listener));
    struct rdma_conn_param offer = {"hello", 6, .responder_resources = 2, .initiator_depth = 5};
    OK(rdma_connect(client.id, &offer));

    struct rdma_cm_event *event = next_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK(event->listen_id == listener && event->id != listener);
    CHECK(event->id->context == &listener && event->id->channel == listener->channel);
    expect_data(event, "hello");
    EQUAL(event->param.conn.responder_resources, 5);
    EQUAL(event->param.conn.initiator_depth, 2);
    struct rdma_conn_param answer = {"welcome", 8, .responder_resources = 5, .initiator_depth = 2};
    OK(rdma_accept(with_qp(event->id).id, &answer));
    OK(rdma_ack_cm_event(event));
    expect_data(next_event(client.id->channel, RDMA_CM_EVENT_ESTABLISHED), "welcome");
}

TEST(refused)
{
    struct rdma_cm_id *deaf = make_id();
    OK(rdma_bind_addr(deaf, address("127.0.0.1", 0)));
    struct end client = aimed_at(rdma_get_local_addr(deaf));
    OK(rdma_connect(client.id, NULL));
    EQUAL(await(client.id, RDMA_CM_EVENT_REJECTED), -ECONNREFUSED);
    destroy_end(&client);
}

TEST(rejected)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = aimed_at(rdma_get_local_addr(listener));
    OK(rdma_connect(client.id, NULL));
    struct rdma_cm_id *request = next_request(listener);
    OK(rdma_reject(request, "busy", 5));
    FAILS(rdma_reject(request, NULL, 0), -1, EINVAL);
    OK(rdma_destroy_id(request));
    struct rdma_cm_event *event = next_event(client.id->channel, RDMA_CM_EVENT_REJECTED);
    EQUAL(event->status, -ECONNREFUSED);
    expect_data(event, "busy");
}

TEST(destroying_a_request_rejects_it)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = aimed_at(rdma_get_local_addr(listener));
    OK(rdma_connect(client.id, NULL));
    OK(rdma_destroy_id(next_request(listener)));
    CHECK(await(client.id, RDMA_CM_EVENT_REJECTED) < 0);
}

TEST(destroying_a_listener_withdraws_its_requests)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = aimed_at(rdma_get_local_addr(listener));
    int fd = listener->channel->fd;
    OK(rdma_connect(client.id, NULL));
    CHECK(readable(fd, PATIENCE_MS));
    OK(rdma_destroy_id(listener));
    CHECK(!readable(fd, 0));
    CHECK(await(client.id, RDMA_CM_EVENT_REJECTED) < 0);
}

/* The suite's network namespace has only loopback. */
TEST(no_route)
{
    struct rdma_cm_id *id = make_id();
    OK(rdma_resolve_addr(id, NULL, address("198.18.9.9", htons(7)), PATIENCE_MS));
    EQUAL(await(id, RDMA_CM_EVENT_ADDR_ERROR), -ENETUNREACH);
}

TEST(silent_peer_is_unreachable)
{
    OK(setenv("IWARP_HANDSHAKE_TIMEOUT", "100ms", 1));
    struct sockaddr *silent = address("127.0.0.1", 0);
    socklen_t length = sizeof(struct sockaddr_in);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    OK(bind(fd, silent, length) || listen(fd, 1) || getsockname(fd, silent, &length));
    struct end client = aimed_at(silent);
    OK(rdma_connect(client.id, NULL));
    EQUAL(await(client.id, RDMA_CM_EVENT_UNREACHABLE), -ETIMEDOUT);
    /* Exit waits for the peer to close. */
    OK(close(fd));
}

TEST(bind_errors)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1"), *id = make_id();
    struct sockaddr_storage local = {.ss_family = AF_UNIX};
    FAILS(rdma_bind_addr(id, rdma_get_local_addr(listener)), -1, EADDRINUSE);
    FAILS(rdma_bind_addr(id, address("198.18.9.9", 0)), -1, EADDRNOTAVAIL);
    FAILS(rdma_bind_addr(id, (struct sockaddr *)&local), -1, EAFNOSUPPORT);
    OK(rdma_bind_addr(id, address("127.0.0.1", 0)));
    OK(rdma_listen(id, 1));
    FAILS(rdma_bind_addr(id, address("127.0.0.1", 0)), -1, EINVAL);
}

TEST(calls_out_of_order)
{
    struct rdma_cm_id *id = make_id();
    struct ibv_qp_init_attr attributes = qp_attributes(NULL);
    FAILS(rdma_resolve_route(id, PATIENCE_MS), -1, EINVAL);
    FAILS(rdma_create_qp(id, NULL, &attributes), -1, EINVAL);
    FAILS(rdma_connect(id, NULL), -1, EINVAL);
    FAILS(rdma_accept(id, NULL), -1, EINVAL);
    FAILS(rdma_disconnect(id), -1, EINVAL);

    struct pair p = connected();
    FAILS(rdma_connect(p.client.id, NULL), -1, EINVAL);
    FAILS(rdma_accept(p.server.id, NULL), -1, EINVAL);
    FAILS(rdma_listen(p.client.id, 1), -1, EINVAL);
    FAILS(rdma_create_qp(p.client.id, NULL, &attributes), -1, EINVAL);
    exchange(&p.client, &p.server);
}

TEST(disconnect_flushes_both_ends)
{
    struct pair p = connected();
    struct end *ends[] = {&p.client, &p.server};
    post_receive(&p.client, BUFFER);
    post_receive(&p.server, BUFFER);
    OK(rdma_disconnect(p.client.id));
    for (size_t i = 0; i < COUNT(ends); i++) {
        OK(await(ends[i]->id, RDMA_CM_EVENT_DISCONNECTED));
        EQUAL(completion(ends[i]->q.cq).status, IBV_WC_WR_FLUSH_ERR);
        OK(rdma_disconnect(ends[i]->id));
        CHECK(!readable(ends[i]->id->channel->fd, 0));
    }
    CHECK(!readable(p.client.id->verbs->async_fd, 0));
}

TEST(destroying_a_queue_pair_disconnects)
{
    struct pair p = connected();
    rdma_destroy_qp(p.client.id);
    await(p.client.id, RDMA_CM_EVENT_DISCONNECTED);
    await(p.server.id, RDMA_CM_EVENT_DISCONNECTED);
}

TEST(migrate_id_moves_waiting_events)
{
    struct rdma_cm_id *id = make_id();
    struct rdma_event_channel *old = id->channel, *new = rdma_create_event_channel();
    OK(rdma_resolve_addr(id, NULL, address("127.0.0.1", htons(7)), PATIENCE_MS));
    CHECK(readable(old->fd, PATIENCE_MS));
    OK(rdma_migrate_id(id, new));
    CHECK(id->channel == new && !readable(old->fd, 0));
    rdma_destroy_event_channel(old);
    OK(await(id, RDMA_CM_EVENT_ADDR_RESOLVED));

    OK(rdma_migrate_id(id, NULL));
    OK(rdma_resolve_route(id, PATIENCE_MS));
    EQUAL(id->event->event, RDMA_CM_EVENT_ROUTE_RESOLVED);
    CHECK(!readable(new->fd, 0));
}

TEST(migrate_id_while_connected)
{
    struct pair p = connected();
    OK(rdma_migrate_id(p.server.id, rdma_create_event_channel()));
    OK(rdma_disconnect(p.client.id));
    OK(await(p.server.id, RDMA_CM_EVENT_DISCONNECTED));
    CHECK(!readable(p.listener->channel->fd, 0));
}
