package admission

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type kernelFiles map[string]string

// measure returns what a host with 256 CPUs and 9000 bytes, 8000 of them free, allows.
func (files kernelFiles) measure(t *testing.T) (Resources, Gauges, error) {
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text+"\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	m, err := kernel(root).machine()
	capacity, capacityErr := m.capacity(Resources{CPU: 256, Memory: 9000})
	gauges, gaugesErr := m.gauges(8000, 9000)
	return capacity, gauges, errors.Join(err, capacityErr, gaugesErr)
}

func inCgroup(memberships, mounts string, files kernelFiles) kernelFiles {
	all := kernelFiles{"proc/self/cgroup": memberships, "proc/self/mountinfo": mounts}
	maps.Copy(all, files)
	return all
}

const unifiedMount = "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw"

func TestCgroupLimits(t *testing.T) {
	const hybrid = "31 20 0:27 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n32 20 0:28 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n" +
		"33 20 0:29 / /cg/memory rw - cgroup cgroup rw,memory\n34 20 0:30 / /cg/unified rw - cgroup2 cgroup2 rw"
	for name, c := range map[string]struct {
		files             kernelFiles
		cpu               float64
		memory, available uint64
	}{
		"no cgroups": {nil, 256, 9000, 8000},
		"no limits":  {inCgroup("0::/a", unifiedMount, kernelFiles{"cg/a/cpu.max": "max 100000", "cg/a/memory.max": "max", "cg/a/cpuset.cpus.effective": ""}), 256, 9000, 8000},
		"the tightest ancestor": {inCgroup("0::/a/b:c", unifiedMount, kernelFiles{
			"cg/a/cpu.max": "50000 100000", "cg/a/b:c/cpu.max": "400000 100000", "cg/other/memory.max": "1",
			"cg/a/memory.max": "4000", "cg/a/memory.current": "3900", "cg/a/memory.stat": "file 900\nshmem 600\ninactive_file 200\nactive_file 100",
			"cg/a/b:c/memory.max": "3000", "cg/a/b:c/memory.high": "2000", "cg/a/b:c/memory.current": "100",
		}), 0.5, 2000, 400},
		"a namespace, over its high mark": {inCgroup("0::/", unifiedMount, kernelFiles{
			"cg/cpuset.cpus.effective": "0-3,8,10-11", "cg/memory.high": "1000", "cg/memory.current": "1100",
		}), 7, 1000, 0},
		"outside the namespace": {inCgroup("0::/../b", unifiedMount, kernelFiles{"cg/memory.max": "1", "b/memory.max": "1"}), 256, 9000, 8000},
		"hybrid": {inCgroup("4:memory:/m/n\n3:cpuset:/s\n2:cpu,cpuacct:/c\n1:name=systemd:/\n0::/u", hybrid, kernelFiles{
			"cg/cpu,cpuacct/cpu.cfs_quota_us": "-1", "cg/cpu,cpuacct/c/cpu.cfs_quota_us": "125000", "cg/cpu,cpuacct/c/cpu.cfs_period_us": "50000",
			"cg/cpuset/s/cpuset.effective_cpus": "0-3", "cg/memory/m/n/memory.limit_in_bytes": "9223372036854771712",
			"cg/memory/m/memory.limit_in_bytes": "5000", "cg/memory/m/memory.usage_in_bytes": "4000",
			"cg/memory/m/memory.stat": "inactive_file 1\ntotal_inactive_file 1000\ntotal_active_file 500",
		}), 2.5, 5000, 2500},
		"a v1 cpuset": {inCgroup("3:cpuset:/s", hybrid, kernelFiles{"cg/cpuset/s/cpuset.effective_cpus": "0-199"}), 200, 9000, 8000},
		"a mounted subtree": {inCgroup("4:memory:/docker/x/job", `33 20 0:29 /docker/x /c\040g rw - cgroup cgroup rw,memory`+"\n34 20 0:29 /docker/x/j /no rw - cgroup cgroup rw,memory", kernelFiles{
			"c g/memory.limit_in_bytes": "3000", "c g/job/memory.limit_in_bytes": "2000", "no/memory.limit_in_bytes": "1",
		}), 256, 2000, 2000},
	} {
		capacity, gauges, err := c.files.measure(t)
		if err != nil || capacity != (Resources{CPU: c.cpu, Memory: c.memory}) || gauges != (Gauges{Available: c.available}) {
			t.Errorf("%s: %+v, %+v, %v; want %v CPUs and %d of %d bytes", name, capacity, gauges, err, c.cpu, c.available, c.memory)
		}
	}
}

func TestUnreadableCgroupLimitIsAnError(t *testing.T) {
	for name, text := range map[string]string{"cg/memory.max": "lots", "cg/cpu.max": "100 0", "cg/memory.high/is a directory": ""} {
		if _, _, err := inCgroup("0::/", unifiedMount, kernelFiles{name: text}).measure(t); err == nil || !strings.Contains(err.Error(), "/cg") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestPressureAndRunQueue(t *testing.T) {
	_, got, err := kernelFiles{
		"proc/pressure/cpu":             "some avg10=61.50 avg60=7.67 avg300=1.00 total=6\nfull avg10=9.00",
		"proc/pressure/memory":          "some avg10=2.25 avg60=0.10 avg300=0.58 total=2\nfull avg10=1.00",
		"proc/loadavg":                  "0.86 1.65 1.78 11/132 20285",
		"sys/devices/system/cpu/online": "0-3",
	}.measure(t)
	if want := (Gauges{Available: 8000, MemoryPressure: 2.25, CPUPressure: 61.5, Runnable: 2.5}); err != nil || got != want {
		t.Errorf("%+v, %v; want %+v", got, err, want)
	}
}

func TestMountFollowsLinks(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink("/proc/self", link); err != nil {
		t.Fatal(err)
	}
	if got := (&Disk{Dir: filepath.Join(link, "not", "yet")}).Mount(); got != "/proc" {
		t.Errorf("mounted at %s", got)
	}
	if disk := FullestDisk([]string{link}); disk != nil {
		t.Errorf("a filesystem with no size is taken for full: %+v", disk)
	}
}
