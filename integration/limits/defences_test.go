package limits_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet/need"
)

// A defence is real software in front of a site.
type defence struct {
	// addr is where it listens.
	addr string
	// banned lists the addresses that it has ever banned.
	banned func() []string
}

// startProgram starts a program, which is ended with the test.
func startProgram(t testing.TB, program string, args ...string) {
	t.Helper()
	var output strings.Builder
	server := exec.Command(program, args...)
	server.Stdout, server.Stderr, server.WaitDelay = &output, &output, 10*time.Second
	must(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGTERM) // It may have ended by itself.
		_ = server.Wait()                          // It has been told to end, so its status says nothing.
		if t.Failed() && output.Len() > 0 {
			t.Logf("output of %s:\n%.2000s", program, &output)
		}
	})
}

func awaitPort(t testing.TB, port int) (addr string) {
	t.Helper()
	addr = fmt.Sprintf("127.0.0.1:%d", port)
	harness.WaitUntil(t, "a server on "+addr, func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return addr
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// startExits starts SOCKS5 servers that each leave from a loopback address of their own, and lists them.
func startExits(t testing.TB, count int) (list string) {
	microsocks := need.FindProgram(t, "microsocks")
	for i := range count {
		port := harness.FreePort(t)
		startProgram(t, microsocks, "-i", "127.0.0.1", "-p", strconv.Itoa(port), "-b", fmt.Sprintf("127.9.%d.1", i+1))
		list += "socks5://" + awaitPort(t, port) + "\n"
	}
	return list
}

// startSite starts the site behind a defence. Its pages take so long.
func startSite(t testing.TB, delay time.Duration) (addr string) {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(delay)
		fmt.Fprintf(w, "<title>Page</title>%s", r.URL.Path)
	}))
	t.Cleanup(site.Close)
	return site.Listener.Addr().String()
}

// startHAProxy bans an address for a minute once its rate in a stick table is above count in a window.
func startHAProxy(t testing.TB, site string, count int, window time.Duration) defence {
	program, port, dir := need.FindProgram(t, "haproxy"), harness.FreePort(t), t.TempDir()
	startProgram(t, program, "-db", "-f", writeFile(t, dir, "haproxy.cfg", fmt.Sprintf(`global
	nbthread 1
	maxconn 500
defaults
	mode http
	timeout connect 10s
	timeout client 1m
	timeout server 1m
backend rates
	stick-table type ip size 1k expire 10m store http_req_rate(%dms)
backend bans
	stick-table type ip size 1k expire 1m store gpc0
backend site
	server site %s
frontend shop
	bind 127.0.0.1:%d
	http-request return status 200 content-type text/plain lf-string "%%[url_param(address),map_str(%s)]" if { path /banned }
	http-request deny if { src,table_gpc0(bans) gt 0 }
	http-request track-sc0 src table rates
	acl over sc_http_req_rate(0) gt %d
	http-request track-sc1 src table bans if over
	http-request sc-inc-gpc0(1) if over
	http-request set-map(%[4]s) %%[src] yes if over
	http-request deny if over
	default_backend site
`, window.Milliseconds(), site, port, writeFile(t, dir, "banned.map", ""), count)))
	addr := awaitPort(t, port)
	return defence{addr, func() (banned []string) {
		for i := range maxExitCount {
			address := fmt.Sprintf("127.9.%d.1", i+1)
			response, err := harness.Get(harness.Direct, "http://"+addr+"/banned?address="+address)
			must(t, err)
			if response.Body == "yes" {
				banned = append(banned, address)
			}
		}
		return banned
	}}
}

// startNginx limits each address by one directive, at its default status of 503. With
// jail, fail2ban bans an address for ten minutes after five such refusals.
func startNginx(t testing.TB, site, zone, directive string, jail bool) defence {
	program, port, dir := need.FindProgram(t, "nginx"), harness.FreePort(t), t.TempDir()
	blocked := writeFile(t, dir, "blocked.map", "")
	// Workers of a master that runs as root would otherwise be nobody, who cannot enter the test's directory.
	user := ""
	if os.Geteuid() == 0 {
		user = "user root;"
	}
	config := writeFile(t, dir, "nginx.conf", fmt.Sprintf(`%s
daemon off;
pid nginx.pid;
error_log error.log;
events {}
http {
	access_log off;
	client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
	map $remote_addr $blocked { include %s; }
	%s;
	server {
		listen 127.0.0.1:%d;
		if ($blocked) { return 403; }
		location / { %s; proxy_pass http://%s; }
	}
}
`, user, blocked, zone, port, directive, site))
	args := []string{"-p", dir, "-e", "error.log", "-c", config}
	startProgram(t, program, args...)
	d := defence{awaitPort(t, port), func() []string { return nil }}
	if jail {
		d.banned = startFail2ban(t, dir, blocked, program+" "+strings.Join(args, " "))
	}
	return d
}

// startFail2ban watches an nginx with Debian's filter and action, and none of the machine's own jails.
func startFail2ban(t testing.TB, dir, blocked, nginxCommand string) (banned func() []string) {
	const packaged = "/etc/fail2ban"
	program, config, log := need.FindProgram(t, "fail2ban-server"), filepath.Join(dir, "fail2ban"), filepath.Join(dir, "fail2ban.log")
	writeFile(t, config, "fail2ban.conf", fmt.Sprintf(`[Definition]
loglevel = INFO
logtarget = %s
syslogsocket = auto
socket = %s/socket
pidfile = %[2]s/pid
dbfile = None
allowipv6 = no
`, log, config))
	// The packaged filter knows limit_req alone. The second pattern is for limit_conn.
	writeFile(t, config, "jail.conf", fmt.Sprintf(`[nginx]
enabled = true
filter = nginx-limit-req
failregex = %%(known/failregex)s
    limiting connections by zone "[^"]+", client: <HOST>,
logpath = %s/error.log
backend = polling
usedns = no
ignoreself = false
maxretry = 5
findtime = 10m
bantime = 10m
action = nginx-block-map[srv_cmd="%s", srv_pid="%[1]s/nginx.pid", blck_lst_file="%[3]s"]
`, dir, nginxCommand, blocked))
	for _, directory := range []string{"filter.d", "action.d"} {
		must(t, os.Symlink(filepath.Join(packaged, directory), filepath.Join(config, directory)))
	}
	startProgram(t, program, "-f", "-c", config, "start")
	read := func() string {
		text, _ := os.ReadFile(log) // There is none until it has started.
		return string(text)
	}
	harness.WaitUntil(t, "fail2ban to start its jail", func() bool { return strings.Contains(read(), "Jail 'nginx' started") })
	return func() (addresses []string) {
		for line := range strings.Lines(read()) {
			if _, address, found := strings.Cut(line, "[nginx] Ban "); found {
				addresses = append(addresses, strings.TrimSpace(address))
			}
		}
		return addresses
	}
}
