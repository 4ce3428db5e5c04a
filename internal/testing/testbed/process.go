package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// Command says how to start a Process.
type Command struct {
	Path string
	Args []string
	// Env is the whole environment, as NAME=value. Nothing is inherited, and of
	// two entries with one name the later wins.
	Env []string
	// Dir is the working directory; empty means the caller's.
	Dir string
	// LogFile, when set, is appended to. Otherwise the log is kept in memory.
	LogFile string
	// MaxFiles, when positive, is the hard limit on file descriptors.
	MaxFiles int
}

// Process is a child that does not outlive this program, however that ends.
// Its methods are safe for concurrent use.
type Process struct {
	name string
	cmd  *exec.Cmd
	log  processLog
	peak peakMeter

	done chan struct{}
	err  error // set before done is closed
}

// Usage is what a process consumed over its life.
type Usage struct {
	CPU     time.Duration // user and system
	PeakRSS int64         // bytes
}

// Start starts c. The caller ends it with Stop or Kill.
func Start(c Command) (*Process, error) {
	cmd := exec.Command(c.Path, c.Args...)
	if c.MaxFiles > 0 {
		limit := []string{"-c", `ulimit -n "$0" && exec "$@"`, strconv.Itoa(c.MaxFiles), c.Path}
		cmd = exec.Command("/bin/sh", append(limit, c.Args...)...)
	}
	log, err := openLog(c.LogFile)
	if err != nil {
		return nil, err
	}
	defer log.release()
	cmd.Args[0] = cmd.Path                 // With no PATH to search, Python would not find its virtual environment.
	cmd.Env = append([]string{}, c.Env...) // nil would inherit
	cmd.Dir = c.Dir
	cmd.Stdout, cmd.Stderr = log.writer(), log.writer()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the parent to handle

	p := &Process{name: filepath.Base(c.Path), cmd: cmd, log: log, done: make(chan struct{})}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", p.name, err)
	}
	dismiss, err := killWhenOrphaned(p.PID())
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	go func() {
		defer close(p.done)
		defer dismiss()
		p.err = p.watch()
	}()
	return p, nil
}

// watch follows the process's memory until it exits.
func (p *Process) watch() error {
	exited := make(chan error, 1)
	go func() { exited <- p.cmd.Wait() }()
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			p.NoteMemory()
		case err := <-exited:
			if err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
			return nil
		}
	}
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns its standard output and error so far.
func (p *Process) Log() string { return p.log.String() }

// Done is closed once the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exited reports whether the process has exited.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait returns once the process has exited or ctx has ended. Nil means exit
// status 0; any other exit wraps an [exec.ExitError].
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return fmt.Errorf("%s is still running: %w", p.name, context.Cause(ctx))
	}
}

// Stop sends SIGTERM and returns as Wait does. The process is gone afterwards
// in any case: it is woken if frozen, and killed if ctx ends first.
func (p *Process) Stop(ctx context.Context) error {
	defer p.Kill()
	p.signal(syscall.SIGTERM)
	p.Wake()
	return p.Wait(ctx)
}

// Kill sends SIGKILL and waits for the exit. It does nothing to a process that
// has exited, so it suits a test's cleanup.
func (p *Process) Kill() {
	p.signal(syscall.SIGKILL)
	<-p.done
}

// Freeze suspends the process, leaving its connections open.
func (p *Process) Freeze() { p.signal(syscall.SIGSTOP) }

// Wake resumes a frozen process.
func (p *Process) Wake() { p.signal(syscall.SIGCONT) }

func (p *Process) signal(sig syscall.Signal) {
	if p.Exited() {
		return
	}
	p.peak.note(p.PID())
	// Signalling one's own child fails only when it has just exited.
	_ = p.cmd.Process.Signal(sig)
}

// NoteMemory reads the peak of memory now, which is otherwise done ten times a second.
func (p *Process) NoteMemory() { p.peak.note(p.PID()) }

// Usage waits for the process to exit and returns what it consumed.
func (p *Process) Usage() Usage {
	<-p.done
	state := p.cmd.ProcessState
	return Usage{CPU: state.UserTime() + state.SystemTime(), PeakRSS: p.peak.bytes(state)}
}

// killWhenOrphaned starts a shell that kills pid when a pipe from this program
// closes, which the kernel sees to even after a panic or SIGKILL. After dismiss,
// the shell is gone and has killed nothing.
func killWhenOrphaned(pid int) (dismiss func(), err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	shell := exec.Command("/bin/sh", "-c", `read -r _ || kill -9 "$0"`, strconv.Itoa(pid))
	shell.Stdin = r
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := shell.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("start a watchdog: %w", err), w.Close())
	}
	return func() {
		defer w.Close()
		// Both fail only when someone else has ended the shell already.
		_, _ = w.WriteString("\n")
		_ = shell.Wait()
	}, nil
}
