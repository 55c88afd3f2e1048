/* Loads the libraries as a program without their headers would.
 *
 *   probe LIBRARY                   calls a few of its functions
 *   probe LIBRARY NAME VERSION...   prints each of these symbols that it lacks
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	void *library = dlopen(argv[1], RTLD_NOW);
	if (!library) {
		puts(dlerror());
		return 1;
	}
	for (int i = 2; i + 1 < argc; i += 2)
		if (!dlvsym(library, argv[i], argv[i + 1]))
			printf("%s@%s\n", argv[i], argv[i + 1]);
	if (argc > 2)
		return 0;

	void **(*list)(int *) = dlvsym(library, "ibv_get_device_list", "IBVERBS_1.1");
	const char *(*name)(void *) = dlvsym(library, "ibv_get_device_name", "IBVERBS_1.1");
	void *(*create_ah)(void *, void *) = dlsym(library, "ibv_create_ah");
	int (*attach)(void *, void *, int) = dlsym(library, "ibv_attach_mcast");
	int (*rsocket)(int, int, int) = dlvsym(library, "rsocket", "RDMACM_1.0");
	const char *(*event)(int) = dlsym(library, "rdma_event_str");
	int count = 0;
	void **devices = list(&count);

	printf("%d %s %s %s\n", count, name(devices[0]), event(9), event(-1));
	errno = 0;
	if (create_ah(NULL, NULL) || errno != EOPNOTSUPP)
		return 2;
	return attach(NULL, NULL, 0) != EOPNOTSUPP || rsocket(0, 0, 0) != -1;
}
