package gates_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/tollgate-ci/tollgate/gates"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	env := []string{"PATH=" + os.Getenv("PATH"), "TOLLGATE_HOME=" + filepath.Join(dir, "home")}
	setup := exec.Command("sh", "-ec", `git init -q checkout; cd checkout
		echo hello >greeting
		echo 'gates: {check: {run: grep hello greeting, inputs: greeting}}' >tollgate.yaml
		git add .; git -c user.name=Example -c user.email=example@example.invalid commit -qm Start`)
	setup.Dir, setup.Env = dir, env
	if err := setup.Run(); err != nil {
		log.Panic(err)
	}

	for range 2 {
		report, err := gates.Run(context.Background(), gates.Options{Dir: filepath.Join(dir, "checkout"), Env: env})
		if err != nil {
			log.Panic(err)
		}
		for _, u := range report.Units {
			fmt.Print(u.ID(), " ", u.Outcome, ", ", u.Source, ": ", u.Output(1000))
		}
		report.Close()
	}
	// Output:
	// check:. pass, executed: hello
	// check:. pass, reused: hello
}
