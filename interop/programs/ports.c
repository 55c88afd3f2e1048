/* Connecting in a loop. The suite leaves these tests far fewer ports than they make connections. */
#include "crowd.h"

enum { ROUNDS = 500 };

/* The end that closes first keeps its port in TIME_WAIT. */
static void part(struct end *first, struct end *second)
{
    OK(rdma_disconnect(first->id));
    struct end *ends[] = {second, first};
    for (size_t i = 0; i < COUNT(ends); i++) {
        OK(await(ends[i]->id, RDMA_CM_EVENT_DISCONNECTED));
        rdma_destroy_qp(ends[i]->id);
        OK(rdma_destroy_id(ends[i]->id));
    }
}

TEST(clients_do_not_run_out)
{
    struct crowd crowd = make_crowd();
    for (int round = 0; round < ROUNDS; round++) {
        struct pair p = join(&crowd);
        part(&p.client, &p.server);
    }
}

TEST(listeners_do_not_run_out)
{
    struct crowd crowd = make_crowd();
    for (int round = 0; round < ROUNDS; round++) {
        struct pair p = join(&crowd);
        part(&p.server, &p.client);
        struct rdma_event_channel *channel = crowd.listener->channel;
        OK(rdma_destroy_id(crowd.listener));
        rdma_destroy_event_channel(channel);
        crowd.listener = listen_on("127.0.0.1");
    }
}

TEST(a_restarted_server_gets_its_port_back)
{
    struct crowd crowd = make_crowd();
    struct pair p = join(&crowd);
    struct sockaddr *local = address("127.0.0.1", rdma_get_src_port(crowd.listener));
    part(&p.server, &p.client);
    OK(rdma_destroy_id(crowd.listener));
    OK(rdma_bind_addr(crowd.listener = make_id(), local));
    OK(rdma_listen(crowd.listener, 1));
    join(&crowd);
}
