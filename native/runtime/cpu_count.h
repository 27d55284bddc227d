/* How many threads this process can keep busy. */
#pragma once

/* The CPUs in the affinity mask, or the cgroup's quota if that is less. */
int ge_available_cpus(void);

/* The tightest CPU quota, rounded up, of the cgroups listed in the file `membership` and their ancestors, with
 * hierarchies of version 1 or 2 mounted under `root`. INT_MAX if there is none. */
int ge_cgroup_cpus(const char *membership, const char *root);
