// Bench measures heatsink beside Redis and twemproxy, and prints Markdown.
//
//	go run ./bench                                everything, in about twenty minutes
//	go run ./bench -only 'speed/hot' -rounds 3    some rows
//	go run ./bench -only '^(pressure|pool)/'      some sections
//	go run ./bench -only ^speed/ -baseline OLD    beside another heatsink binary
//	go run ./bench -- --merge-wait 0              with flags for heatsink
//
// Every row gets servers of its own on loopback, so none inherits another's hot
// keys or peak memory. Tables go to standard output and progress to standard
// error. A missed target is reported; a wrong reply or a failed load ends the run.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"
)

type options struct {
	only     *regexp.Regexp // over "section/row"
	list     bool
	rounds   int
	length   time.Duration // of one timed run
	heatsink string
	baseline string   // "" for none
	flags    []string // for heatsink, and not for the baseline
}

func main() {
	if err := run(parseFlags()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags() options {
	o := options{only: regexp.MustCompile("")}
	flag.Func("only", "run the rows whose section/name matches `REGEXP`", func(s string) (err error) {
		o.only, err = regexp.Compile(s)
		return err
	})
	flag.BoolVar(&o.list, "list", false, "name the rows and run nothing")
	flag.IntVar(&o.rounds, "rounds", 5, "interleaved rounds of each speed and scaling row")
	seconds := flag.Float64("seconds", 1, "length of each run in a round")
	flag.StringVar(&o.heatsink, "heatsink", "bin/heatsink", "`PATH` of the binary to measure")
	flag.StringVar(&o.baseline, "baseline", "", "`PATH` of a second heatsink binary, run with no flags in the same rounds of the speed rows, and in the diagnosis row")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "Usage: bench [flags] [-- heatsink's flags]")
		flag.PrintDefaults()
	}
	flag.Parse()
	o.length = time.Duration(*seconds * float64(time.Second))
	o.flags = flag.Args()
	return o
}

func run(o options) error {
	if o.rounds < 1 || o.length < 10*time.Millisecond {
		return errors.New("-rounds must be at least 1, and -seconds at least 0.01")
	}
	sections := selectRows(o.only, speedSection(), scalingSection(), offloadSection(), reliefSection(), freshnessSection(), memorySection(), diagnosisSection(),
		pressureSection(), poolSection(), fleetSection(), prewarmSection(), persistSection(), analyzeSection())
	if len(sections) == 0 {
		return errors.New("-only matches no row; -list names them")
	}
	if o.list {
		for _, s := range sections {
			for _, row := range s.rows {
				fmt.Println(s.path(row))
			}
		}
		return nil
	}

	m, err := inspectMachine()
	if err != nil {
		return err
	}
	if err := m.describe(os.Stdout, o); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for _, s := range sections {
		if err := s.run(ctx, o, m, os.Stdout); err != nil {
			if ctx.Err() != nil {
				return errors.New("interrupted")
			}
			return err
		}
	}
	return nil
}
