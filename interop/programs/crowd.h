/* Many connections at little cost: they share one channel at each end, and one completion queue. */
#pragma once
#include "fixture.h"

struct crowd {
    struct rdma_cm_id *listener;
    struct rdma_event_channel *channel;
    struct queues q;
};

static inline struct crowd make_crowd(void)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    return (struct crowd){listener, rdma_create_event_channel(), make_queues(listener->verbs)};
}

static inline struct end member(struct crowd *crowd, struct rdma_cm_id *id)
{
    struct ibv_qp_init_attr attributes = qp_attributes(crowd->q.cq);
    OK(rdma_create_qp(id, crowd->q.pd, &attributes));
    return (struct end){id, crowd->q};
}

/* A client that is ready for rdma_connect. */
static inline struct end newcomer(struct crowd *crowd)
{
    struct rdma_cm_id *id;
    OK(rdma_create_id(crowd->channel, &id, NULL, RDMA_PS_TCP));
    OK(rdma_resolve_addr(id, NULL, rdma_get_local_addr(crowd->listener), PATIENCE_MS));
    OK(await(id, RDMA_CM_EVENT_ADDR_RESOLVED));
    OK(rdma_resolve_route(id, PATIENCE_MS));
    OK(await(id, RDMA_CM_EVENT_ROUTE_RESOLVED));
    return member(crowd, id);
}

static inline struct pair join(struct crowd *crowd)
{
    struct pair p = {crowd->listener, newcomer(crowd), {0}};
    OK(rdma_connect(p.client.id, NULL));
    p.server = member(crowd, next_request(crowd->listener));
    OK(rdma_accept(p.server.id, NULL));
    OK(await(p.client.id, RDMA_CM_EVENT_ESTABLISHED));
    OK(await(p.server.id, RDMA_CM_EVENT_ESTABLISHED));
    return p;
}
