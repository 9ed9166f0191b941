package golang

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/paths"
	"github.com/tollgate-ci/tollgate/internal/reexec"
)

// These helpers are started by the go command.
const (
	// vetShim stands before each tool of "go vet". Since Go 1.26, a package that
	// was analysed only for its importers' sake shares a cache entry with a full
	// vet of it, and so passes ever after. The shim makes every analysis of the
	// checkout's own packages a full one.
	vetShim reexec.Helper = "go-vet"
	// catcher stands in for a test binary, and keeps it instead of running it.
	catcher reexec.Helper = "go-test"
)

func init() {
	vetShim.Handle(reported(runVetShim))
	catcher.Handle(reported(runCatcher))
}

func reported(main func([]string) error) func([]string) int {
	return func(args []string) int {
		if err := main(args); err != nil {
			fmt.Fprintln(os.Stderr, "tollgate:", err)
			return 1
		}
		return 0
	}
}

func runVetShim(args []string) error {
	root, tool := args[0], args[1:]
	if config := tool[len(tool)-1]; filepath.Base(config) == "vet.cfg" {
		if err := widenVet(root, config); err != nil {
			return err
		}
	}
	return reexec.Become(tool)
}

func widenVet(root, config string) error {
	data, err := os.ReadFile(config)
	if err != nil {
		return err
	}
	var known struct {
		Dir, Stdout string
		VetxOnly    bool
	}
	if err := json.Unmarshal(data, &known); err != nil {
		return err
	}
	rel, own := paths.Below(root, known.Dir)
	if !own || !known.VetxOnly || known.Stdout == "" || slices.Contains(strings.Split(rel, "/"), "vendor") {
		return nil
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return err
	}
	fields["VetxOnly"] = json.RawMessage("false")
	if data, err = json.Marshal(fields); err != nil {
		return err
	}
	return os.WriteFile(config, data, 0o600)
}

// caught is how the go command would have run a test binary.
type caught struct {
	Dir  string
	Argv []string
	Path string // the go command puts its own toolchain first on PATH
}

const caughtName = "caught.json"

func runCatcher(args []string) error {
	dir, err := os.MkdirTemp(args[0], "")
	if err != nil {
		return err
	}
	c := caught{Dir: os.Getenv("PWD"), Argv: slices.Clone(args[1:]), Path: os.Getenv("PATH")}
	c.Argv[0] = filepath.Join(dir, filepath.Base(args[1]))
	if err := os.Link(args[1], c.Argv[0]); err != nil {
		return err
	}
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, caughtName), data, 0o600)
}
