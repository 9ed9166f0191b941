package admission

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// kernel is the directory that holds proc and sys: empty but in tests.
type kernel string

// machine is what is looked up only once about the host.
type machine struct {
	kernel
	cgroups []cgroup
	// online counts all the host's CPUs, as its run queue counts all its threads.
	online float64
}

var thisMachine = sync.OnceValues(kernel("").machine)

func (k kernel) machine() (machine, error) {
	cgroups, err := k.cgroups()
	online, _ := k.read("/sys/devices/system/cpu/online")
	return machine{k, cgroups, countCPUs(online)}, err
}

func narrowCapacity(host Resources) (Resources, error) {
	m, err := thisMachine()
	if err != nil {
		return Resources{}, err
	}
	return m.capacity(host)
}

func completeGauges(available, total uint64) (Gauges, error) {
	m, err := thisMachine()
	if err != nil {
		return Gauges{}, err
	}
	return m.gauges(available, total)
}

func (m machine) capacity(limit Resources) (Resources, error) {
	for _, c := range m.cgroups {
		cpu, cpuErr := c.cpuLimit()
		memory, memoryErr := c.memoryLimit()
		if err := errors.Join(cpuErr, memoryErr); err != nil {
			return Resources{}, err
		}
		limit = Resources{CPU: min(limit.CPU, cpu), Memory: min(limit.Memory, memory)}
	}
	return limit, nil
}

func (m machine) gauges(available, total uint64) (Gauges, error) {
	g := Gauges{Available: available, MemoryPressure: m.pressure("memory"), CPUPressure: m.pressure("cpu")}
	for _, c := range m.cgroups {
		spare, err := c.spareMemory(total)
		if err != nil {
			return Gauges{}, err
		}
		g.Available = min(g.Available, spare)
	}
	load, _ := m.read("/proc/loadavg")
	if f := strings.Fields(load); len(f) > 3 && m.online > 0 {
		count, _, _ := strings.Cut(f[3], "/")
		runnable, _ := strconv.ParseFloat(count, 64)
		g.Runnable = max(runnable-1, 0) / m.online // One is the thread that asks.
	}
	return g, nil
}

// pressure is zero where the kernel keeps no such figure.
func (k kernel) pressure(resource string) float64 {
	text, _ := k.read("/proc/pressure/" + resource)
	text, _, _ = strings.Cut(strings.TrimPrefix(text, "some avg10="), " ")
	percent, _ := strconv.ParseFloat(text, 64)
	return percent
}

// read returns a file's trimmed text, or nothing if it is absent. It makes half
// the system calls that os.ReadFile does.
func (k kernel) read(path string) (string, error) {
	fd, err := unix.Open(string(k)+path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("open %s: %w", path, err)
	}
	defer unix.Close(fd)
	for text := make([]byte, 0, 4096); ; text = slices.Grow(text, 1024) {
		n, err := unix.Read(fd, text[len(text):cap(text)])
		if err != nil {
			return "", fmt.Errorf("read %s: %w", path, err)
		}
		if n == 0 {
			return strings.TrimSpace(string(text)), nil
		}
		text = text[:len(text)+n]
	}
}

// mount is a line of mountinfo: the directory root of a filesystem, shown at point.
type mount struct{ root, point, kind, options string }

func (k kernel) mounts() ([]mount, error) {
	text, err := k.read("/proc/self/mountinfo")
	var all []mount
	for line := range strings.Lines(text) {
		before, after, _ := strings.Cut(strings.TrimSpace(line), " - ")
		if b, a := strings.Split(before, " "), strings.Split(after, " "); len(b) > 4 && len(a) > 2 {
			all = append(all, mount{unescape(b[3]), unescape(b[4]), a[0], a[2]})
		}
	}
	return all, err
}

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

// below returns what is left of path after dir, if it lies at or below it.
func below(path, dir string) (string, bool) {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return strings.TrimSuffix(rest, "/"), ok && (rest == "" || rest[0] == '/')
}

func freeSpace(dir string) (uint64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, err
	}
	// So says a ramfs, or a FUSE filesystem that keeps no count: it is not full.
	if stat.Blocks == 0 {
		return 0, errors.New("the filesystem has no size")
	}
	return stat.Bavail * uint64(stat.Frsize), nil
}

func mountPoint(dir string) string {
	mounts, _ := kernel("").mounts()
	var longest string
	for _, m := range mounts {
		if _, ok := below(dir, m.point); ok && len(m.point) > len(longest) {
			longest = m.point
		}
	}
	return cmp.Or(longest, dir)
}
