// Heatsink is a sidecar for Redis that finds hot keys and keeps their load off it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"heatsink/internal/app"
	"heatsink/internal/cli"
	"heatsink/internal/cli/demo"
	"heatsink/internal/cli/inspect"
	"heatsink/internal/config"
)

const (
	exitFailed = 1
	exitUsage  = 2

	// overtime is how long past --drain-timeout a stop is waited for. It covers what
	// cannot be called off, such as a write to a disk that hangs.
	overtime = time.Second
)

// service is what a command runs until a signal stops it.
type service interface {
	Run(context.Context) error
	Reload()
}

func main() {
	if code, err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "heatsink:", err)
		os.Exit(code)
	}
}

// run returns the exit code that goes with its error. Without one, the code means nothing.
func run(args []string) (exitCode int, err error) {
	if len(args) == 0 || strings.HasPrefix(args[0], "-") {
		return configured(args, 0, serving(newSidecar))
	}
	switch command := args[0]; {
	case command == "demo":
		return configured(args[1:], 0, serving(newDemo))
	case command == "check":
		return configured(args[1:], 0, check)
	case command == "explain":
		return configured(args[1:], 1, explain)
	case cli.Has(command):
		return control(command, args[1:])
	case command == "version":
		fmt.Println("heatsink", app.Version())
		return 0, nil
	case command == "help":
		fmt.Print(config.Usage())
		return 0, nil
	case strings.Contains(command, ":"): // not repeated, since a URL may hold a password
		return exitUsage, errors.New("unknown command; the address of Redis goes after --upstream")
	default:
		return exitUsage, fmt.Errorf("unknown command %q; heatsink --help lists the commands", command)
	}
}

// control runs a command that works on a running sidecar.
func control(command string, args []string) (exitCode int, err error) {
	process := cli.Process{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Getenv: os.Getenv}
	if info, err := os.Stdout.Stat(); err == nil {
		process.Terminal = info.Mode()&os.ModeCharDevice != 0
	}
	err = cli.Run(context.Background(), process, command, args)
	if _, misused := errors.AsType[cli.UsageError](err); misused {
		return exitUsage, err
	}
	return exitFailed, err
}

func newSidecar(cfg *config.Config) (service, error) {
	return app.New(cfg, app.NewLogger(cfg, os.Stderr))
}

func newDemo(cfg *config.Config) (service, error) {
	return demo.New(cfg, app.NewLogger(cfg, os.Stderr), os.Stdout)
}

// A task is a command that takes the sidecar's settings.
type task func(cfg *config.Config, operands []string) (exitCode int, err error)

func configured(args []string, maxOperands int, do task) (exitCode int, err error) {
	cfg, operands, err := config.LoadWithOperands(args, os.LookupEnv, maxOperands)
	if errors.Is(err, config.ErrHelp) {
		fmt.Print(config.Usage())
		return 0, nil
	}
	if err != nil {
		return exitUsage, err
	}
	return do(cfg, operands)
}

func check(cfg *config.Config, _ []string) (exitCode int, err error) {
	app.NewLogger(cfg, io.Discard) // or go-redis would print what the findings say
	return exitFailed, inspect.Check(context.Background(), os.Stdout, cfg)
}

func explain(cfg *config.Config, keys []string) (exitCode int, err error) {
	if len(keys) == 0 {
		return exitUsage, errors.New("want heatsink explain KEY, with --config to name the rules")
	}
	return exitFailed, inspect.Explain(os.Stdout, cfg, keys[0])
}

func serving(newService func(*config.Config) (service, error)) task {
	return func(cfg *config.Config, _ []string) (int, error) { return serve(cfg, newService) }
}

func serve(cfg *config.Config, newService func(*config.Config) (service, error)) (exitCode int, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal does not wait for the drain
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	s, err := newService(cfg)
	if err != nil {
		return exitFailed, err
	}
	stopped := make(chan error, 1)
	go func() { stopped <- s.Run(ctx) }()
	for {
		select {
		case <-hangups:
			s.Reload()
		case err := <-stopped:
			return exitFailed, err
		case <-ctx.Done():
			return exitFailed, awaitStop(stopped, cfg.DrainTimeout+overtime)
		}
	}
}

func awaitStop(stopped <-chan error, limit time.Duration) error {
	select {
	case err := <-stopped:
		return err
	case <-time.After(limit):
		return errors.New("the stop did not end within --drain-timeout")
	}
}
