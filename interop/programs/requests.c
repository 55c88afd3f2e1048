/* rdma_cm: who waits for the acknowledgement of a connection request. */
#include "fixture.h"

#include <pthread.h>

static void *destroy(void *id)
{
    OK(rdma_destroy_id(id));
    return NULL;
}

TEST(only_the_listener_waits)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = aimed_at(rdma_get_local_addr(listener));
    OK(rdma_connect(client.id, NULL));
    struct rdma_cm_event *event = next_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    OK(rdma_migrate_id(event->id, rdma_create_event_channel()));
    OK(rdma_destroy_id(event->id));

    pthread_t destroyer;
    OK(pthread_create(&destroyer, NULL, destroy, listener));
    CHECK(await(client.id, RDMA_CM_EVENT_REJECTED) < 0);
    usleep(50 * 1000);
    EQUAL(pthread_tryjoin_np(destroyer, NULL), EBUSY);
    EQUAL(event->listen_id->ps, RDMA_PS_TCP);
    OK(rdma_ack_cm_event(event));
    OK(pthread_join(destroyer, NULL));
}
