/* rdma_cm: an identifier's addresses, options and queues, before it connects. */
#include "fixture.h"

static void expect_address(struct sockaddr *actual, const char *ip, uint16_t port)
{
    OK(memcmp(actual, address(ip, port), sizeof(struct sockaddr_in)));
}

static struct rdma_cm_id *bound(void)
{
    struct rdma_cm_id *id = make_id();
    OK(rdma_bind_addr(id, address("127.0.0.1", 0)));
    return id;
}

TEST(an_address_finds_the_device_whatever_its_port)
{
    struct rdma_cm_id *id = bound();
    CHECK(id->verbs && id->pd && id->port_num == 1 && rdma_get_src_port(id) != 0);
}

TEST(a_wildcard_finds_no_device)
{
    struct rdma_cm_id *id = make_id();
    OK(rdma_bind_addr(id, address("0.0.0.0", 0)));
    CHECK(!id->verbs && rdma_get_src_port(id) != 0);
}

/* QUIRK(libfabric-localhost) */
TEST(localhost_without_a_service_finds_no_device)
{
    struct rdma_addrinfo *found, hints = {.ai_flags = RAI_PASSIVE, .ai_family = AF_INET};
    struct rdma_cm_id *id = make_id();
    OK(rdma_getaddrinfo("localhost", NULL, &hints, &found));
    OK(rdma_bind_addr(id, found->ai_src_addr));
    CHECK(!id->verbs);
}

/* Programs look for a free port by binding one after another. */
TEST(a_port_is_bound_once)
{
    struct rdma_cm_id *first = bound(), *second = make_id();
    struct sockaddr *local = address("127.0.0.1", rdma_get_src_port(first));
    FAILS(rdma_bind_addr(second, local), -1, EADDRINUSE);
    OK(rdma_destroy_id(first));
    OK(rdma_bind_addr(second, local));
    FAILS(rdma_bind_addr(make_id(), local), -1, EADDRINUSE);
}

static struct rdma_cm_id *reusing(int is_on)
{
    struct rdma_cm_id *id = make_id();
    OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &is_on, sizeof is_on));
    return id;
}

TEST(a_port_is_shared_by_those_that_ask)
{
    struct rdma_cm_id *first = reusing(1);
    OK(rdma_bind_addr(first, address("127.0.0.1", 0)));
    OK(rdma_bind_addr(reusing(1), rdma_get_local_addr(first)));
    FAILS(rdma_bind_addr(reusing(1), rdma_get_local_addr(bound())), -1, EADDRINUSE);

    struct rdma_cm_id *alone = reusing(0);
    OK(rdma_bind_addr(alone, address("127.0.0.1", 0)));
    FAILS(rdma_bind_addr(reusing(1), rdma_get_local_addr(alone)), -1, EADDRINUSE);
}

TEST(an_unknown_option_is_enosys)
{
    int value = 0;
    FAILS(rdma_set_option(make_id(), RDMA_OPTION_ID, 99, &value, sizeof value), -1, ENOSYS);
    FAILS(rdma_set_option(make_id(), 99, 0, &value, sizeof value), -1, ENOSYS);
}

TEST(resolving_checks_the_source)
{
    struct sockaddr *peer = address("127.0.0.1", htons(7));
    FAILS(rdma_resolve_addr(make_id(), address("198.18.9.9", 0), peer, 1), -1, EADDRNOTAVAIL);
    FAILS(rdma_resolve_addr(make_id(), rdma_get_local_addr(bound()), peer, 1), -1, EADDRINUSE);
    FAILS(rdma_resolve_addr(make_id(), address("::1", 0), peer, 1), -1, EINVAL);
}

TEST(a_connection_comes_from_the_resolved_source)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1"), *id = make_id();
    OK(rdma_resolve_addr(id, address("127.0.0.2", 0), rdma_get_local_addr(listener), PATIENCE_MS));
    OK(await(id, RDMA_CM_EVENT_ADDR_RESOLVED));
    CHECK(rdma_get_src_port(id) != 0);
    OK(rdma_resolve_route(id, PATIENCE_MS));
    OK(await(id, RDMA_CM_EVENT_ROUTE_RESOLVED));
    struct end client = with_qp(id);
    OK(rdma_connect(id, NULL));
    struct pair p = accepted(listener, client, NULL);
    expect_address(rdma_get_peer_addr(p.server.id), "127.0.0.2", rdma_get_src_port(id));
}

/* The suite's network namespace has only loopback. */
TEST(a_peer_without_a_route_is_named_all_the_same)
{
    struct rdma_cm_id *id = make_id();
    OK(rdma_resolve_addr(id, NULL, address("198.18.9.9", htons(7)), PATIENCE_MS));
    await(id, RDMA_CM_EVENT_ADDR_ERROR);
    expect_address(rdma_get_peer_addr(id), "198.18.9.9", htons(7));
}

TEST(destroying_one_takes_only_its_own_events)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *ids[9];
    for (size_t i = 0; i < COUNT(ids); i++) {
        OK(rdma_create_id(channel, &ids[i], NULL, RDMA_PS_TCP));
        OK(rdma_resolve_addr(ids[i], NULL, address("127.0.0.1", htons(7)), PATIENCE_MS));
    }
    for (size_t i = 0; i < COUNT(ids); i += 2)
        OK(rdma_destroy_id(ids[i]));
    for (size_t i = 1; i < COUNT(ids); i += 2)
        OK(await(ids[i], RDMA_CM_EVENT_ADDR_RESOLVED));
    CHECK(!readable(channel->fd, 0));
}

TEST(infinibands_port_space_is_inherited)
{
    struct rdma_cm_id *listener;
    OK(rdma_create_id(rdma_create_event_channel(), &listener, NULL, RDMA_PS_IB));
    OK(rdma_bind_addr(listener, address("127.0.0.1", 0)));
    OK(rdma_listen(listener, 1));
    EQUAL(listener->ps, RDMA_PS_IB);
    EQUAL(connect_to(listener, "127.0.0.1").server.id->ps, RDMA_PS_IB);
}

static struct rdma_cm_id *resolved(void)
{
    struct rdma_cm_id *id = make_id();
    OK(rdma_resolve_addr(id, NULL, address("127.0.0.1", htons(7)), PATIENCE_MS));
    OK(await(id, RDMA_CM_EVENT_ADDR_RESOLVED));
    return id;
}

TEST(a_queue_pair_gets_the_identifiers_queues)
{
    struct rdma_cm_id *id = resolved();
    struct queues own = make_queues(id->verbs), other = make_queues(id->verbs);
    id->send_cq = id->recv_cq = own.cq;
    struct ibv_qp_init_attr asked = qp_attributes(other.cq);
    FAILS(rdma_create_qp(id, NULL, &asked), -1, EINVAL);
    asked = qp_attributes(NULL);
    OK(rdma_create_qp(id, NULL, &asked));
    CHECK(id->qp->send_cq == own.cq && id->qp->recv_cq == own.cq);
}

TEST(the_attributes_tell_what_a_queue_pair_got)
{
    struct rdma_cm_id *id = resolved();
    OK(rdma_create_srq(id, NULL, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}}));
    struct ibv_qp_init_attr asked = qp_attributes(NULL);
    OK(rdma_create_qp(id, NULL, &asked));
    CHECK(asked.send_cq && asked.send_cq == id->send_cq);
    CHECK(asked.recv_cq && asked.recv_cq == id->recv_cq);
    CHECK(asked.srq == id->srq);
}

TEST(a_shared_receive_queue_leaves_the_domain_alone)
{
    struct rdma_cm_id *id = resolved();
    struct ibv_pd *before = id->pd, *other = ibv_alloc_pd(id->verbs);
    OK(rdma_create_srq(id, other, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}}));
    CHECK(id->srq->pd == other && id->pd == before);
}

TEST(the_attributes_tell_the_domain_of_a_shared_receive_queue)
{
    struct rdma_cm_id *id = resolved();
    struct ibv_srq_init_attr_ex asked = {.attr = {DEPTH, 1, 0}, .comp_mask = IBV_SRQ_INIT_ATTR_TYPE};
    OK(rdma_create_srq_ex(id, &asked));
    CHECK(asked.pd == id->pd && (asked.comp_mask & IBV_SRQ_INIT_ATTR_PD));
}

TEST(vendor_options_are_taken_and_none_come_back)
{
    struct rdma_cm_id *id = resolved();
    struct ibv_ece options = {.vendor_id = 1, .options = 2};
    OK(rdma_set_local_ece(id, &options));
    OK(rdma_get_remote_ece(id, &options));
    CHECK(options.vendor_id == 0 && options.options == 0);
    FAILS(rdma_set_local_ece(id, &options), -1, EINVAL);
    FAILS(rdma_get_remote_ece(with_qp(id).id, &options), -1, EINVAL);
}
