/* Calls that came after the headers that these programs are built with, and are found by name. */
#include "fixture.h"

#include <dlfcn.h>

/* Declares `name`, which is the library's function `symbol`. */
#define IMPORT(result, name, parameters, symbol, version)                                  \
    result(*name) parameters = dlvsym(RTLD_DEFAULT, symbol, version);                      \
    CHECK(name)

enum { ADDRINFO_RESOLVED = 16, USER_EVENT = 18 };
enum { HAS_IOVA = 1 << 0, HAS_ADDRESS = 1 << 1, HAS_DESCRIPTOR = 1 << 2 };

/* ibv_mr_init_attr */
struct region_attributes {
    size_t length;
    int access;
    uint64_t comp_mask, iova;
    void *addr;
    int fd;
    uint64_t fd_offset;
    void *dmah, *buf;
};

static void expect_served(struct pair *p, struct ibv_mr *mr, uint64_t start)
{
    CHECK(mr);
    strcpy(mr->addr, "served");
    OK(rdma_post_read(p->client.id, NULL, p->client.q.buffer, 7, p->client.q.mr, 0, start, mr->rkey));
    EQUAL(completion(p->client.q.cq).status, IBV_WC_SUCCESS);
    OK(strcmp(p->client.q.buffer, "served"));
    OK(ibv_dereg_mr(mr));
}

TEST(the_device_allocates_plain_memory)
{
    IMPORT(char *, allocate, (struct ibv_pd *, size_t, void **), "ibv_alloc_buf", "IBVERBS_1.17");
    IMPORT(struct ibv_mr *, enrol, (struct ibv_pd *, void *, void *, size_t, int), "ibv_reg_buf_mr",
           "IBVERBS_1.17");
    IMPORT(void, release, (void *), "ibv_free_buf", "IBVERBS_1.17");
    IMPORT(int, export, (void *), "ibv_export_buf_dmabuf_fd", "IBVERBS_1.18");
    struct pair p = connected();
    struct ibv_pd *pd = p.server.q.pd;
    void *handle;
    char *bytes = allocate(pd, BUFFER, &handle);
    CHECK(bytes);
    OK((uintptr_t)bytes % sysconf(_SC_PAGESIZE));
    expect_served(&p, enrol(pd, handle, bytes + 8, BUFFER - 8, ALL_ACCESS), (uintptr_t)bytes + 8);
    FAILS(enrol(pd, handle, bytes + 8, BUFFER - 7, ALL_ACCESS), NULL, EINVAL);
    FAILS(enrol(pd, handle, bytes - 1, 8, ALL_ACCESS), NULL, EINVAL);
    FAILS(enrol(p.client.q.pd, handle, bytes, BUFFER, ALL_ACCESS), NULL, EINVAL);
    FAILS(export(handle), -1, ENODATA);
    release(handle);
    destroy_pair(&p);
}

TEST(registration_by_a_struct)
{
    IMPORT(struct ibv_mr *, enrol, (struct ibv_pd *, struct region_attributes *), "ibv_reg_mr_ex",
           "IBVERBS_1.15");
    struct pair p = connected();
    struct region_attributes asked = {
        .length = BUFFER, .access = ALL_ACCESS, .iova = 0x7000, .addr = p.server.q.buffer,
    };
    FAILS(enrol(p.server.q.pd, &asked), NULL, EINVAL);
    asked.comp_mask = HAS_ADDRESS;
    expect_served(&p, enrol(p.server.q.pd, &asked), (uintptr_t)asked.addr);
    asked.comp_mask = HAS_ADDRESS | HAS_IOVA;
    expect_served(&p, enrol(p.server.q.pd, &asked), asked.iova);
    asked.comp_mask = HAS_DESCRIPTOR;
    FAILS(enrol(p.server.q.pd, &asked), NULL, EOPNOTSUPP);
    destroy_pair(&p);
}

TEST(a_name_is_resolved_with_an_event)
{
    IMPORT(int, resolve, (struct rdma_cm_id *, const char *, const char *, struct rdma_addrinfo *),
           "rdma_resolve_addrinfo", "RDMACM_1.4");
    IMPORT(int, query, (struct rdma_cm_id *, struct rdma_addrinfo **), "rdma_query_addrinfo",
           "RDMACM_1.4");
    struct rdma_cm_id *id = make_id();
    struct rdma_addrinfo *found;
    FAILS(query(id, &found), -1, ENOENT);
    OK(resolve(id, "127.0.0.1", "7", NULL));
    FAILS(resolve(id, "127.0.0.1", "8", NULL), -1, EBUSY);
    OK(await(id, (enum rdma_cm_event_type)ADDRINFO_RESOLVED));
    OK(query(id, &found));
    OK(memcmp(found->ai_dst_addr, address("127.0.0.1", htons(7)), found->ai_dst_len));
    rdma_freeaddrinfo(found);
    FAILS(query(id, &found), -1, ENOENT);

    /* The identifier frees a result that nobody has asked for. */
    OK(resolve(id, "127.0.0.1", "8", NULL));
    struct rdma_event_channel *channel = id->channel;
    OK(rdma_destroy_id(id));
    rdma_destroy_event_channel(channel);
}

TEST(a_program_writes_an_event_of_its_own)
{
    IMPORT(int, write_event, (struct rdma_cm_id *, int, int, uint64_t), "rdma_write_cm_event",
           "RDMACM_1.4");
    const uint64_t argument = 0x0123456789abcdef;
    struct rdma_cm_id *id = make_id();
    struct rdma_event_channel *channel = id->channel;
    FAILS(write_event(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0), -1, EINVAL);
    OK(write_event(id, USER_EVENT, -5, argument));
    struct rdma_cm_event *event = next_event(channel, (enum rdma_cm_event_type)USER_EVENT);
    CHECK(event->id == id && event->status == -5);
    OK(memcmp(&event->param, &argument, sizeof argument));
    OK(rdma_ack_cm_event(event));
    OK(rdma_destroy_id(id));
    rdma_destroy_event_channel(channel);
}
