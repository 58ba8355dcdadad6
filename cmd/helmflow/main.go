// Command helmflow installs and upgrades Helm releases as Temporal workflows.
package main

import (
	"os"

	"github.com/helmflow/helmflow/internal/cli"
	"github.com/helmflow/helmflow/internal/local/server"
)

func main() { os.Exit(cli.Main(os.Args[1:], server.Start)) }
