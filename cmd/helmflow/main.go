// Command helmflow installs and upgrades Helm releases as Temporal workflows.
package main

import (
	"os"

	"github.com/helmflow/helmflow/internal/cli"
	"github.com/helmflow/helmflow/internal/localserver"
)

func main() { os.Exit(cli.Main(os.Args[1:], localserver.Start)) }
