package admission

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
)

// unlimited stands for a limit that is absent, "max" or -1.
const unlimited = math.MaxUint64

// cgroup is this process's control group in one hierarchy, or an ancestor of it.
type cgroup struct {
	kernel
	dir                 string
	v2                  bool
	cpu, cpuset, memory bool // the controllers that it may have
}

// cgroups returns those that are visible and could limit this process.
func (k kernel) cgroups() ([]cgroup, error) {
	memberships, err := k.read("/proc/self/cgroup")
	mounts, mountErr := k.mounts()
	if err := errors.Join(err, mountErr); err != nil {
		return nil, err
	}
	var all []cgroup
	for line := range strings.Lines(memberships) {
		f := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(f) < 3 {
			return nil, fmt.Errorf("/proc/self/cgroup has an unexpected line: %q", line)
		}
		controllers := strings.Split(f[1], ",")
		has := func(name string) bool { return f[1] == "" || slices.Contains(controllers, name) }
		c := cgroup{kernel: k, v2: f[1] == "", cpu: has("cpu"), cpuset: has("cpuset"), memory: has("memory")}
		if !c.cpu && !c.cpuset && !c.memory {
			continue
		}
		for _, m := range mounts {
			mine := c.v2 && m.kind == "cgroup2" || !c.v2 && m.kind == "cgroup" && slices.Contains(strings.Split(m.options, ","), controllers[0])
			// A group outside the mount's root, or outside the namespace's, cannot be seen there.
			rest, ok := below(f[2], m.root)
			if !mine || !ok || slices.Contains(strings.Split(rest, "/"), "..") {
				continue
			}
			for ; ; rest = path.Dir(rest) {
				if c.dir = path.Join(m.point, rest); !slices.Contains(all, c) {
					all = append(all, c)
				}
				if len(rest) <= 1 {
					break
				}
			}
		}
	}
	return all, nil
}

// numbers returns the first two numbers in one of the group's files.
func (c cgroup) numbers(name string) ([2]uint64, error) {
	numbers := [2]uint64{unlimited, unlimited}
	text, err := c.read(c.dir + "/" + name)
	for i, word := range strings.Fields(text) {
		if i >= len(numbers) || word == "max" || word == "-1" {
			continue
		}
		if numbers[i], err = strconv.ParseUint(word, 10, 64); err != nil {
			return numbers, fmt.Errorf("%s/%s: %w", c.dir, name, err)
		}
	}
	return numbers, err
}

func (c cgroup) number(name string) (uint64, error) {
	numbers, err := c.numbers(name)
	return numbers[0], err
}

// named picks a file's name for the group's version.
func (c cgroup) named(v1, v2 string) string {
	if c.v2 {
		return v2
	}
	return v1
}

func (c cgroup) cpuLimit() (float64, error) {
	limit := math.Inf(1)
	if c.cpuset {
		list, err := c.read(c.dir + "/" + c.named("cpuset.effective_cpus", "cpuset.cpus.effective"))
		if err != nil {
			return 0, err
		}
		if n := countCPUs(list); n > 0 {
			limit = n
		}
	}
	if !c.cpu {
		return limit, nil
	}
	numbers, err := c.numbers(c.named("cpu.cfs_quota_us", "cpu.max"))
	quota, period := numbers[0], numbers[1]
	if err != nil || quota == unlimited {
		return limit, err
	}
	if !c.v2 {
		if period, err = c.number("cpu.cfs_period_us"); err != nil {
			return 0, err
		}
	}
	if quota == 0 || period == 0 || period == unlimited {
		return 0, fmt.Errorf("%s has no usable CPU quota and period", c.dir)
	}
	return min(limit, float64(quota)/float64(period)), nil
}

// countCPUs counts a list such as "0-3,8". It returns zero for any other text.
func countCPUs(list string) (n float64) {
	for part := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(part, "-")
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(cmp.Or(to, from))
		if firstErr != nil || lastErr != nil || last < first {
			return 0
		}
		n += float64(last - first + 1)
	}
	return n
}

func (c cgroup) memoryLimit() (uint64, error) {
	if !c.memory {
		return unlimited, nil
	}
	limit, err := c.number(c.named("memory.limit_in_bytes", "memory.max"))
	if err != nil || !c.v2 {
		return limit, err
	}
	high, err := c.number("memory.high")
	return min(limit, high), err
}

// spareMemory returns what the group can take before it reaches its limit, on
// a host that has total.
func (c cgroup) spareMemory(total uint64) (uint64, error) {
	limit, err := c.memoryLimit()
	if err != nil || limit >= total {
		return unlimited, err
	}
	used, err := c.number(c.named("memory.usage_in_bytes", "memory.current"))
	if err != nil || used == unlimited {
		return limit, err
	}
	// The file lists hold the cache that can be dropped, and leave out tmpfs, which cannot.
	stat, err := c.read(c.dir + "/memory.stat")
	for _, list := range []string{"inactive_file ", "active_file "} {
		_, value, _ := strings.Cut("\n"+stat, "\n"+c.named("total_", "")+list)
		value, _, _ = strings.Cut(value, "\n")
		cache, _ := strconv.ParseUint(value, 10, 64)
		used -= min(used, cache)
	}
	return limit - min(limit, used), err
}
