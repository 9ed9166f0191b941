package main

import (
	"context"
	"flag"
	"fmt"
	"log"
)

const (
	memoryLimitMB = 100
	minFiles      = 10
)

func memoryBenchmark(flags *flag.FlagSet) benchmark {
	count := flags.Int("files", 20000, "generate `N` files")
	return func(ctx context.Context, l *lab) error {
		if *count < minFiles {
			return fmt.Errorf("give -files of %d or more", minFiles)
		}
		host, err := l.host("memory", "")
		if err != nil {
			return err
		}
		repo := host.in("repo")
		repo.watchMemory = true
		files, packages, tested := generate(*count)
		if err := repo.create(ctx, files); err != nil {
			return err
		}
		t := table{{"run", "peak memory", "target", "result", "wall", "CPU", "units executed / reused / failed"}}
		for _, name := range []string{"cold", "unchanged"} {
			log.Println(name, "run")
			if err := settle(ctx); err != nil {
				return err
			}
			s, err := l.run(ctx, repo)
			if err != nil {
				return err
			}
			if s.PeakMemory == 0 {
				return fmt.Errorf("the %s run ended before its memory was read; raise -files", name)
			}
			mb := float64(s.PeakMemory) / 1e6
			t.add(name, fmt.Sprintf("%.1f MB", mb), fmt.Sprintf("< %d MB", memoryLimitMB), met(mb < memoryLimitMB),
				seconds(s.Wall), seconds(s.CPU), samples{s}.counts())
		}
		fmt.Printf("%d generated files in %d packages, %d with tests.\n%s\n\n%s\n", len(files), packages, tested, hardware(ctx, repo), t)
		fmt.Println("Memory is that of the tollgate process alone; CPU is that of its whole tree. The cold run starts with an empty GOCACHE.")
		return nil
	}
}

// generate returns a module of count files. Its packages import one another as
// a binary tree. One in ten has tests, which between them read every data file,
// so that each file is an input that Tollgate must track.
func generate(count int) (files map[string]string, packages, tested int) {
	const filesPerPackage, sourcesPerPackage, testEvery = 64, 5, 10
	packages = max(1, count/filesPerPackage)
	files = map[string]string{"go.mod": "module example.com/generated\n\ngo 1.24\n"}
	for p := range packages {
		for f := range sourcesPerPackage {
			imports, value := "", fmt.Sprint(f+1)
			if parent := (p - 1) / 2; p > 0 {
				imports, value = fmt.Sprintf("import \"example.com/generated/p%d\"\n\n", parent), fmt.Sprintf("p%d.F%d() + 1", parent, f)
			}
			files[fmt.Sprintf("p%d/f%d.go", p, f)] = fmt.Sprintf("package p%d\n\n%sfunc F%d() int { return %s }\n", p, imports, f, value)
		}
		if p%testEvery == 0 {
			files[fmt.Sprintf("p%d/data_test.go", p)] = fmt.Sprintf(generatedTest, p)
			tested++
		}
	}
	for i := 0; len(files) < count; i++ {
		name := fmt.Sprintf("case-%d.txt", i)
		files[fmt.Sprintf("p%d/testdata/%s", i%tested*testEvery, name)] = name
	}
	return files, packages, tested
}

const generatedTest = `package p%d

import (
	"os"
	"testing"
)

func TestData(t *testing.T) {
	entries, err := os.ReadDir("testdata")
	if err != nil || F0() < 1 {
		t.Fatal(err, F0())
	}
	for _, entry := range entries {
		if data, err := os.ReadFile("testdata/" + entry.Name()); string(data) != entry.Name() {
			t.Error(entry.Name(), err)
		}
	}
}
`
