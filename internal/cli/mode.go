package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"heatsink/internal/cli/view"

	"github.com/spf13/cobra"
)

func modeCommand(p Process) *cobra.Command {
	return withClient(&cobra.Command{
		Use:   "mode [observe|active]",
		Short: "Show the mode, or switch to observe or active",
		Long: `Shows the mode, or changes it at once, with --fleet at every sidecar. In observe mode hot keys
are found and reported, but nothing is cached or merged.`,
	}, p, mode)
}

func mode(ctx context.Context, p Process, api *client, args []string) (err error) {
	var reply struct {
		Mode string
		outcome
	}
	switch {
	case len(args) == 0:
		err = api.call(ctx, http.MethodGet, "/mode", nil, &reply)
	case len(args) == 1 && (args[0] == "observe" || args[0] == "active"):
		err = api.call(ctx, http.MethodPut, "/mode", map[string]string{"mode": args[0]}, &reply)
	default:
		err = Usagef("want heatsink mode, heatsink mode observe or heatsink mode active")
	}
	if err != nil {
		return err
	}
	fmt.Fprintln(p.Stdout, reply.Mode)
	return reply.tell(p)
}

// outcome is what the reply to a change says of how far it falls short.
type outcome struct {
	Warning   string
	Temporary bool
}

// tell fails if the change has not reached the fleet. One that only ends with the
// process has done what was asked.
func (o outcome) tell(p Process) error {
	switch {
	case o.Temporary:
		fmt.Fprintln(p.Stderr, "warning:", view.Text(o.Warning))
	case o.Warning != "":
		return errors.New(view.Text(o.Warning))
	}
	return nil
}
