// Command tollgate gates a checkout and lands its change.
package main

import (
	"os"

	"github.com/tollgate-ci/tollgate/internal/cli"
)

func main() { os.Exit(cli.Main()) }
