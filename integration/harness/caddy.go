package harness

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// Caddy is a server with its own ports and directories. Its Caddyfile can refer to
// them as {$PORT}, {$PORT2} and {$DIR}, and needs no admin option.
type Caddy struct {
	// Addr is 127.0.0.1:{$PORT}, where the clients expect the proxy. Addr2 is for a second site.
	Addr, Addr2 string
	AdminAddr   string
	// Dir is the working directory. Caddy's data directory is Dir/data/caddy.
	Dir string
	// Env is added to the environment of each process, as NAME=value.
	Env []string

	t       testing.TB
	args    []string
	process *exec.Cmd
	exited  chan struct{}
	// reloaded is when the config was last changed, in Unix nanoseconds.
	reloaded atomic.Int64
}

// FormatSite makes a Caddyfile of one proxy on {$PORT}, from the lines of the global
// exitvane block, which may be empty, and those of the handler.
func FormatSite(global, handler string) string {
	return fmt.Sprintf("{\n\texitvane {\n%s\n\t}\n}\n:{$PORT} {\n\tbind 127.0.0.1\n\texitvane {\n%s\n\t}\n}\n", global, handler)
}

// New prepares a server without starting it, so that a test can add files and Env.
// It is killed when the test ends, and its log is shown if the test failed.
func New(t testing.TB) *Caddy {
	t.Helper()
	port, port2 := FreePort(t), FreePort(t)
	c := &Caddy{t: t, Dir: t.TempDir(), Addr: formatLoopback(port), Addr2: formatLoopback(port2), AdminAddr: formatLoopback(FreePort(t))}
	c.Env = []string{
		"PORT=" + strconv.Itoa(port), "PORT2=" + strconv.Itoa(port2), "DIR=" + c.Dir, "CADDY_ADMIN=" + c.AdminAddr,
		"XDG_DATA_HOME=" + filepath.Join(c.Dir, "data"), "XDG_CONFIG_HOME=" + filepath.Join(c.Dir, "config"),
	}
	t.Cleanup(func() {
		c.Kill()
		if log := c.ReadLog(); t.Failed() {
			t.Logf("end of the log of Caddy at %s:\n%s", c.Addr, log[max(0, len(log)-8000):])
		}
	})
	return c
}

// Start runs a Caddyfile in a new server, and returns once it is serving.
func Start(t testing.TB, caddyfile string) *Caddy {
	t.Helper()
	c := New(t)
	c.Start(caddyfile)
	return c
}

// Start runs a Caddyfile, or JSON config, and returns once it is serving.
func (c *Caddy) Start(config string) {
	c.t.Helper()
	c.Launch("serving initial configuration", "run", "--config", c.writeConfig("", config))
}

// Launch runs the binary with any arguments, and returns once it has printed ready.
func (c *Caddy) Launch(ready string, args ...string) {
	c.t.Helper()
	c.args = append([]string{ready}, args...)
	before := len(c.ReadLog())
	log, err := os.OpenFile(filepath.Join(c.Dir, "caddy.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	c.mustSucceed(err)
	defer log.Close()
	process, exited := c.newCommand(context.Background(), args), make(chan struct{})
	process.Stdout, process.Stderr = log, log
	c.mustSucceed(process.Start())
	c.process, c.exited = process, exited
	go func() {
		_ = process.Wait() // Wait, below, gives the status.
		close(exited)
	}()
	WaitUntil(c.t, "Caddy to print "+ready, func() bool {
		if !c.IsRunning() {
			c.t.Fatalf("Caddy ended as it started: %v", process.ProcessState)
		}
		return strings.Contains(c.ReadLog()[before:], ready)
	})
}

// Restart starts the server again after Kill or Stop, or kills it first. It
// runs the config that was last started or reloaded.
func (c *Caddy) Restart() {
	c.t.Helper()
	c.Kill()
	c.Launch(c.args[0], c.args[1:]...)
}

// IsRunning reports whether the process is alive.
func (c *Caddy) IsRunning() bool {
	select {
	case <-c.exited:
		return false
	default:
		return c.process != nil
	}
}

// PID is the id of the process.
func (c *Caddy) PID() int { return c.process.Process.Pid }

// Kill ends the process as kill -9 does, and waits for that.
func (c *Caddy) Kill() {
	if c.IsRunning() {
		_ = c.process.Process.Kill() // It may have ended by itself since.
		<-c.exited
	}
}

// Terminate sends SIGTERM and does not wait.
func (c *Caddy) Terminate() {
	c.t.Helper()
	c.mustSucceed(c.process.Process.Signal(syscall.SIGTERM))
}

// Wait waits for the process to end, and gives its status.
func (c *Caddy) Wait() int {
	c.t.Helper()
	WaitUntil(c.t, "Caddy to end", func() bool { return !c.IsRunning() })
	return c.process.ProcessState.ExitCode()
}

// Stop shuts the server down gracefully, and fails the test if that goes wrong.
func (c *Caddy) Stop() {
	c.t.Helper()
	c.Terminate()
	if status := c.Wait(); status != 0 {
		c.t.Fatalf("Caddy ended with status %d", status)
	}
}

// ReadLog is all that the server has printed, over all its runs.
func (c *Caddy) ReadLog() string {
	log, _ := os.ReadFile(filepath.Join(c.Dir, "caddy.log")) // There is none before the first run.
	return string(log)
}

// WaitForLog waits until the log holds a text.
func (c *Caddy) WaitForLog(text string) {
	c.t.Helper()
	WaitUntil(c.t, "the log to say "+text, func() bool { return strings.Contains(c.ReadLog(), text) })
}

// WriteFile puts a file into Dir, and gives its path.
func (c *Caddy) WriteFile(name, content string) string {
	c.t.Helper()
	path := filepath.Join(c.Dir, name)
	c.mustSucceed(os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Output is what a command left.
type Output struct {
	Stdout, Stderr string
	Status         int
}

// Run runs the binary to its end, beside the server and in the same environment.
func (c *Caddy) Run(args ...string) Output {
	c.t.Helper()
	EnsureBinary(c.t) // Building it does not count against Timeout.
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	process := c.newCommand(ctx, args)
	process.Stdout, process.Stderr = &stdout, &stderr
	if err := process.Run(); process.ProcessState == nil || ctx.Err() != nil {
		c.t.Fatalf("caddy %v did not finish: %v\n%s", args, err, &stderr)
	}
	if len(args) > 0 && args[0] == "reload" {
		c.reloaded.Store(time.Now().UnixNano())
	}
	return Output{stdout.String(), stderr.String(), process.ProcessState.ExitCode()}
}

// Validate runs `caddy validate` on a Caddyfile or on JSON config.
func (c *Caddy) Validate(config string) Output {
	c.t.Helper()
	return c.Run("validate", "--config", c.writeConfig("candidate.", config))
}

func isJSON(config string) bool {
	return strings.HasPrefix(strings.Join(strings.Fields(config), ""), `{"`)
}

func (c *Caddy) writeConfig(prefix, config string) string {
	if isJSON(config) {
		return c.WriteFile(prefix+"caddy.json", config)
	}
	return c.WriteFile(prefix+"site.caddyfile", config)
}

func (c *Caddy) newCommand(ctx context.Context, args []string) *exec.Cmd {
	process := exec.CommandContext(ctx, EnsureBinary(c.t), args...)
	process.Dir, process.Env = c.Dir, append(os.Environ(), c.Env...)
	return process
}

func (c *Caddy) mustSucceed(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
