package admission

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/shirou/gopsutil/v3/mem"
)

// Gauges is what the host has to spare right now, whoever is using the rest.
type Gauges struct {
	// Available is the memory that can be taken without swapping or passing a cgroup's limit.
	Available uint64 `json:"available_memory"`
	// Pressures are the percentage of the last ten seconds in which some work stalled.
	MemoryPressure float64 `json:"memory_pressure"`
	CPUPressure    float64 `json:"cpu_pressure"`
	// Runnable is the number of threads that want a CPU, per CPU.
	Runnable float64 `json:"runnable_per_cpu"`
}

// Disk is the filesystem that holds a directory.
type Disk struct {
	Dir  string `json:"dir"`
	Free uint64 `json:"free"`
}

// MeasureCapacity returns the CPUs and memory that this process may use.
func MeasureCapacity() (Resources, error) {
	memory, err := hostMemory()
	if err != nil {
		return Resources{}, err
	}
	// NumCPU heeds affinity. gopsutil's cpu package does not, and importing it
	// makes every process read /proc/stat twice as it starts.
	return narrowCapacity(Resources{CPU: float64(runtime.NumCPU()), Memory: memory.Total})
}

// ReadGauges measures the host.
func ReadGauges() (Gauges, error) {
	memory, err := hostMemory()
	if err != nil {
		return Gauges{}, err
	}
	return completeGauges(memory.Available, memory.Total)
}

func hostMemory() (*mem.VirtualMemoryStat, error) {
	memory, err := mem.VirtualMemory()
	if err == nil && memory.Total == 0 {
		err = errors.New("the system reports none")
	}
	if err != nil {
		return nil, fmt.Errorf("measure memory: %w", err)
	}
	return memory, nil
}

// FullestDisk returns the one with the least free space among those of dirs, or nil if none can be measured.
func FullestDisk(dirs []string) *Disk {
	var fullest *Disk
	for _, dir := range dirs {
		var free uint64
		_, err := nearest(dir, func(path string) (err error) {
			free, err = freeSpace(path)
			return err
		})
		if err == nil && (fullest == nil || free < fullest.Free) {
			fullest = &Disk{Dir: dir, Free: free}
		}
	}
	return fullest
}

// Mount returns where the filesystem is mounted.
func (d *Disk) Mount() string {
	dir, err := nearest(d.Dir, func(path string) error {
		_, err := os.Stat(path)
		return err
	})
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return d.Dir
	}
	return mountPoint(dir)
}

// nearest tries dir and then its parents until it comes to one that exists.
func nearest(dir string, try func(path string) error) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	for {
		err, parent := try(dir), filepath.Dir(dir)
		if !errors.Is(err, os.ErrNotExist) || parent == dir {
			return dir, err
		}
		dir = parent
	}
}
