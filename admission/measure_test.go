package admission

import (
	"path/filepath"
	"runtime"
	"testing"
)

func TestThisHostIsMeasured(t *testing.T) {
	capacity, err := MeasureCapacity()
	if err != nil || capacity.CPU <= 0 || capacity.CPU > float64(runtime.NumCPU()) || capacity.Memory < 16<<20 {
		t.Fatalf("%+v, %v", capacity, err)
	}
	g, err := ReadGauges()
	if err != nil || g.Available == 0 || g.Available > capacity.Memory || g.CPUPressure > 100 || g.Runnable < 0 {
		t.Errorf("%+v of %+v, %v", g, capacity, err)
	}
}

func TestDiskOfADirectoryYetToBeMade(t *testing.T) {
	existing := &Disk{Dir: t.TempDir()}
	dir := filepath.Join(existing.Dir, "not", "yet")
	disk := FullestDisk([]string{"bad\x00name", dir})
	if disk == nil || disk.Dir != dir || disk.Free == 0 || disk.Mount() != existing.Mount() || disk.Mount() == existing.Dir {
		t.Errorf("%+v, with its parent on %s", disk, existing.Mount())
	}
	if disk := FullestDisk(nil); disk != nil {
		t.Errorf("of no directories: %+v", disk)
	}
}

func BenchmarkMeasureCapacity(b *testing.B) {
	for b.Loop() {
		if _, err := MeasureCapacity(); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkGaugesAndDisks(b *testing.B) {
	dirs := []string{b.TempDir(), b.TempDir(), filepath.Join(b.TempDir(), "new")}
	for b.Loop() {
		if _, err := ReadGauges(); err != nil || FullestDisk(dirs) == nil {
			b.Fatal(err)
		}
	}
}
