#include "cpu_count.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int smaller(int a, int b) { return a < b ? a : b; }

/* Reads up to two numbers, and leaves alone those that the file lacks. */
static void read_numbers(const char *directory, const char *name, long long numbers[2]) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (!file) return;
    for (int i = 0; i < 2 && fscanf(file, "%lld", &numbers[i]) == 1; i++) continue;
    fclose(file);
}

static int quota_of(const char *directory, bool version_2) {
    long long numbers[3] = {0};
    read_numbers(directory, version_2 ? "cpu.max" : "cpu.cfs_quota_us", &numbers[0]);
    if (!version_2) read_numbers(directory, "cpu.cfs_period_us", &numbers[1]);
    long long quota = numbers[0], period = numbers[1];
    if (quota <= 0 || period <= 0 || quota / period >= INT_MAX) return INT_MAX;
    return (int)((quota - 1) / period + 1);
}

/* Walking up also serves a container that sees its own group at the root, but under the host's name for it. */
static int tightest_quota(const char *root, char *group, bool version_2) {
    int cpus = INT_MAX;
    for (;;) {
        char directory[PATH_MAX];
        snprintf(directory, sizeof directory, "%s%s%s", root, version_2 ? "" : "/cpu", group);
        cpus = smaller(cpus, quota_of(directory, version_2));
        char *last_slash = strrchr(group, '/');
        if (!last_slash) return cpus;
        *last_slash = '\0';
    }
}

static bool lists_cpu(char *controllers) {
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0) return true;
    return false;
}

int ge_cgroup_cpus(const char *membership, const char *root) {
    int cpus = INT_MAX;
    FILE *file = fopen(membership, "re");
    if (!file) return cpus;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) { /* "id:controllers:group" */
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (!group) continue;
        bool version_2 = *controllers == '\0';
        if (version_2 || lists_cpu(controllers)) cpus = smaller(cpus, tightest_quota(root, group, version_2));
    }
    fclose(file);
    return cpus;
}

int ge_available_cpus(void) {
    cpu_set_t mask;
    int cpus = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : (int)sysconf(_SC_NPROCESSORS_ONLN);
    return smaller(cpus > 0 ? cpus : 1, ge_cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup"));
}
