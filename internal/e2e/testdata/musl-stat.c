// Describes files, in an image that has no tools. It is linked dynamically against musl.
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

int main(int argc, char **argv) {
	for (int i = 1; i < argc; i++) {
		struct stat s;
		if (lstat(argv[i], &s) != 0) {
			printf("%s missing\n", argv[i]);
			continue;
		}
		printf("%s %o %u:%u", argv[i], s.st_mode, s.st_uid, s.st_gid);
		if (S_ISREG(s.st_mode))
			printf(" links=%lu", (unsigned long)s.st_nlink);
		if (S_ISCHR(s.st_mode))
			printf(" device=%u:%u", major(s.st_rdev), minor(s.st_rdev));
		char names[4096], value[4096];
		ssize_t size = llistxattr(argv[i], names, sizeof names);
		for (char *name = names; name < names + size; name += strlen(name) + 1)
			printf(" %s(%zd)", name, lgetxattr(argv[i], name, value, sizeof value));
		putchar('\n');
	}
	return 0;
}
