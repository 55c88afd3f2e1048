/* Hosts whose addresses are few, change, or go silent. The suite runs these as root. */
#include "direct.h"

#include <net/if.h>

static void new_host(const char *commands)
{
    OK(unshare(CLONE_NEWNET));
    OK(system("ip link set lo up && ip link add v0 type veth peer name v1 && "
              "ip link set v0 addrgenmode none up && ip link set v1 addrgenmode none up && "
              "until ip link show v0 | grep -q 'state UP'; do :; done"));
    OK(system(commands));
}

static void gid_works(int index, const char *expected)
{
    struct side one = make_side(), other = make_side();
    choose_gid(&one, index);
    char text[INET6_ADDRSTRLEN];
    if (strcmp(inet_ntop(AF_INET6, &chosen.ah_attr.grh.dgid, text, sizeof text), expected))
        FAIL("GID %d is %s, not %s", index, text, expected);
    join(&one, &other);
    pass(&one, &other);
}

TEST(a_gid_stays_when_a_better_address_appears)
{
    new_host("ip address add 198.18.0.1/24 dev v0");
    gid_works(0, "::ffff:198.18.0.1");
    OK(system("ip address add 198.18.1.1/24 dev v1"));
    gid_works(0, "::ffff:198.18.0.1");
}

TEST(a_link_local_ipv6_address_will_do)
{
    new_host("ip address add fe80::1/64 dev v0 nodad");
    gid_works(0, "fe80::1");
}

TEST(a_link_local_ipv4_address_will_do)
{
    new_host("ip address add 169.254.0.1/16 dev v0");
    gid_works(0, "::ffff:169.254.0.1");
}

TEST(roce_has_two_gids_for_the_link_and_two_for_each_address)
{
    OK(setenv("IWARP_MIMIC", "roce", 1));
    new_host("ip address add 198.18.0.1/24 dev v0 && ip address add fd00::1/64 dev v0 nodad");
    const char *gids[] = {"fe80::5efe:c612:1", "::ffff:198.18.0.1", "fd00::1"};
    struct ibv_gid_entry table[8];
    EQUAL(ibv_query_gid_table(open_device(), table, COUNT(table), 0), 6);
    for (int index = 0; index < 6; index++) {
        EQUAL(table[index].gid_type, index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1);
        EQUAL(table[index].ndev_ifindex, if_nametoindex("v0"));
        gid_works(index, gids[index / 2]);
    }
}

TEST(a_host_that_goes_silent_fails_a_request_by_its_retries)
{
    new_host("true");
    OK(setenv("IWARP_GID_ADDRESS", "127.0.0.1", 1));
    /* A firewall does not come between rings. */
    OK(setenv("IWARP_SHARED_MEMORY", "off", 1));
    chosen.timeout = 14;
    struct side one = make_side(), other = make_side();
    join(&one, &other);
    pass(&one, &other);
    OK(system("nft 'table ip cut { chain in { type filter hook input priority 0; policy drop; }; }'"));
    expect(&other);
    post(&one, NULL);
    /* That is sooner than --dead-peer-timeout. */
    EQUAL(completion(one.q.cq).status, IBV_WC_RETRY_EXC_ERR);
}
