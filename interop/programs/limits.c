/* The limit on descriptors: what fits under it, and what a call that meets it leaves behind. */
#include "crowd.h"

#include <sys/resource.h>

enum { USUAL = 1024 };

TEST(a_thousand_connections_fit_under_the_usual_soft_limit)
{
    static struct pair pairs[1000];
    struct rlimit limit;
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    CHECK(limit.rlim_max >= 4 * USUAL);
    limit.rlim_cur = USUAL;
    OK(setrlimit(RLIMIT_NOFILE, &limit));
    struct crowd crowd = make_crowd();
    for (size_t i = 0; i < COUNT(pairs); i++)
        pairs[i] = join(&crowd);
    for (size_t i = 0; i < COUNT(pairs); i++) {
        post_receive(&pairs[i].server, 0);
        post_send(&pairs[i].client, 0, 0);
        EQUAL(completion(crowd.q.cq).status, IBV_WC_SUCCESS);
        EQUAL(completion(crowd.q.cq).status, IBV_WC_SUCCESS);
    }

    /* The program keeps its limit, and most of the numbers that select() can take. */
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    EQUAL(limit.rlim_cur, USUAL);
    for (int i = 0; i < USUAL * 7 / 8; i++)
        CHECK(dup(0) >= 0);
}

/* As in librdmacm, each takes three: one for its events, and one for each completion channel. */
TEST(endpoints_fit_under_a_hard_limit)
{
    struct rdma_addrinfo *found;
    struct rdma_cm_id *id;
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){USUAL, USUAL}));
    OK(rdma_getaddrinfo("127.0.0.1", "7", NULL, &found));
    for (int i = 0; i < USUAL / 3 - 10; i++) {
        struct ibv_qp_init_attr attributes = qp_attributes(NULL);
        OK(rdma_create_ep(&id, found, NULL, &attributes));
    }
}

enum { FEW = 128, SPARE = 32 };

static void take_all_descriptors(void)
{
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){FEW, FEW}));
    while (dup(0) >= 0)
        continue;
}

static void give_some_back(void)
{
    for (int fd = FEW - SPARE; fd < FEW; fd++)
        OK(close(fd));
}

TEST(a_connect_that_meets_the_limit_says_so)
{
    struct rdma_cm_id *listener = listen_on("127.0.0.1");
    struct end client = aimed_at(rdma_get_local_addr(listener));
    take_all_descriptors();
    OK(rdma_connect(client.id, NULL));
    EQUAL(await(client.id, RDMA_CM_EVENT_CONNECT_ERROR), -EMFILE);
    give_some_back();
    connect_to(listener, "127.0.0.1");
}

TEST(a_listen_that_met_the_limit_can_be_repeated)
{
    struct rdma_cm_id *listener = make_id();
    OK(rdma_bind_addr(listener, address("127.0.0.1", 0)));
    take_all_descriptors();
    FAILS(rdma_listen(listener, 1), -1, EMFILE);
    give_some_back();
    OK(rdma_listen(listener, 1));
    connect_to(listener, "127.0.0.1");
}
