package ledger

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestSignatureIgnoresWhatVaries(t *testing.T) {
	for _, c := range [][2]string{
		{"open /src/one/a.txt: no such file", "open /home/u/two/a.txt: no such file"},
		{"want /src/one", "want /home/u/two"},
		{"--- FAIL: TestA (0.00s)\nFAIL\tx/a\t0.013s", "--- FAIL: TestA (12.40s)\nFAIL\tx/a\t61.2s"},
		{"--- FAIL: TestActual/left (0.00s)", "--- FAIL: TestActual/left (1.25s)"},
		{"1 failed, 3 passed in 0.12s", "1 failed, 3 passed in 1m 3s"},
		{"× adds 3ms\nDuration 1.20s (setup 9ms)", "× adds 1.2345s\nDuration 950ms (setup 11ms)"},
		{"  duration_ms: 1.52", "  duration_ms: 20.1"},
		{"took 1.503271s, want under 1s", "took 2.1s, want under 1s"},
		{"2024/01/02 03:04:05 got 1", "2025/11/12 13:14:15 got 1"},
		{`{"time":"2024-01-02T03:04:05.123Z","msg":"x"}`, `{"time":"2025-02-03T04:05:06.7+01:00","msg":"x"}`},
		{"got 2024-01-02 03:04:05.1 +0000 UTC m=+0.001", "got 2024-01-03 03:04:09.25 +0000 UTC m=+1.5"},
		{"got (*T)(0xc000012345)", "got (*T)(0x1f2c0a8e6010)"},
		{"pid 12 died\n==12==ERROR", "pid 3456 died\n==3456==ERROR"},
		{"thread 'a' (12) panicked at src/a.rs:1:2", "thread 'a' (977) panicked at src/a.rs:1:2"},
		{"dial tcp 127.0.0.1:40123: refused; want nil", "dial tcp 127.0.0.1:51999: refused; want nil"},
		{"listen [::1]:8123 on port 40000", "listen [::1]:9001 on port 41111"},
		{"open /tmp/TestA123/001/a.txt", "open /home/u/.cache/tmp/r7/TestA9/001/a.txt"},
		{"/tmp/tmp.Xy12Ab /tmp/tmpabc_d.txt", "/tmp/tmp.QQQQQQ /var/folders/zz/T/tmpzzzzz.txt"},
		{"\x1b[31mFAIL\x1b[0m a\r\n", "10%\r90%\rFAIL a\n"},
		{"=== RUN A\n=== CONT B\n--- FAIL: A\n--- PASS: C (0s)\n--- FAIL: B", "--- FAIL: B\n=== NAME A\n--- FAIL: A\n"},
		{"goroutine 7 [running]:\nx.f(0x1, {0x54e0a0?, 0x3})\n\t/src/one/a.go:9 +0x1d\ncreated by x.g in goroutine 1",
			"goroutine 21 [running]:\nx.f(0x0?, {0x54e0c0?, 0x3})\n\t/home/u/two/a.go:9 +0x2f\ncreated by x.g in goroutine 6"},
	} {
		if Signature([]byte(c[0]), "/src/one") != Signature([]byte(c[1]), "/home/u/two/") {
			t.Errorf("these differ:\n%s\n%s", c[0], c[1])
		}
	}
}

func TestSignatureTellsFailuresApart(t *testing.T) {
	for _, c := range [][2]string{
		{"--- FAIL: TestA (0.00s)", "--- FAIL: TestB (0.00s)"},
		{"--- FAIL: TestCase1", "--- FAIL: TestCase2"},
		{"--- FAIL: TestWait/5s (0.00s)", "--- FAIL: TestWait/10s (0.00s)"},
		{"got 1, want 2", "got 3, want 2"},
		{"got: 1\nwant: 2", "got: 2\nwant: 1"},
		{"got 5s, want 3s", "got 1.5s, want 3s"},
		{"got 0xdeadbeef", "got 0xdeadbeee"},
		{"got 2024-01-02T03:04:05Z", "got 2024-01-02T04:04:05Z"},
		{"got localhost:8080", "got localhost:8081"},
		{"got 40000", "got 40001"},
		{"-  timeout: 5s\n+  timeout: 6s", "-  timeout: 5s\n+  timeout: 7s"},
		{`got "a b"`, `got "a  b"`},
		{"/src/one/a.go:1:2: undefined: x", "/src/one/b.go:1:2: undefined: x"},
		{"/src/one/tmp/a/x.go:1: bad", "/src/one/tmp/b/x.go:1: bad"},
		{"a.go:1: bad", "a.go:2: bad"},
		{"open /tmp/x1/a.txt", "open /tmp/x1/b.txt"},
		{"open /src/one2/a", "open <root>2/a"},
		{"exit status 1", "exit status 2"},
		{"caf\xe9", "caf\xe8"},
	} {
		if Signature([]byte(c[0]), "/src/one") == Signature([]byte(c[1]), "/src/one") {
			t.Errorf("these are equal:\n%s\n%s", c[0], c[1])
		}
	}
}

func TestSignatureOfARealFailure(t *testing.T) {
	const source = `package a
import ("log"; "os"; "testing"; "time")
func TestA(t *testing.T) { t.Parallel(); log.Print("pid ", os.Getpid()); t.Errorf("in %s at %v: got %p", t.TempDir(), time.Now(), t) }
func TestB(t *testing.T) { t.Parallel(); t.Errorf("got VALUE, want 0") }
func TestMain(m *testing.M) { m.Run(); go func() { var p *int; *p = 1 }(); select {} }
`
	signature := func(value string) (string, []byte) {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "a_test.go"), []byte(strings.Replace(source, "VALUE", value, 1)), 0o600))
		cmd := exec.Command("go", "test", "-v", "-vet=off", "-shuffle=on", "a_test.go")
		cmd.Dir = dir
		out, _ := cmd.CombinedOutput()
		if !strings.Contains(string(out), "nil pointer dereference") {
			t.Fatalf("not the intended failure:\n%s", out)
		}
		return Signature(out, dir), out
	}
	first, out := signature("1")
	if again, outAgain := signature("1"); again != first {
		t.Errorf("one failure, two signatures:\n%s\n%s", out, outAgain)
	}
	if other, _ := signature("2"); other == first {
		t.Error("two failures, one signature")
	}
}
