package integration_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/need"
	"github.com/exitvane/exitvane/internal/proxy/intercept"
)

// nginxConfig describes a site that serves /item/N in a hundred sizes, and accepts POSTs at /order/N.
type nginxConfig struct {
	// The first deniedCount of the exits are denied.
	exitCount, deniedCount int
	// oneSize gives all items and orders the same response. socks selects microsocks instead of Squid.
	oneSize, tls12, socks bool
	// robots is a return directive for /robots.txt, which precedes the denials. By default the file is missing.
	robots string
}

// An nginxSite is a real nginx with TLS, behind real exits that each have an address of their own.
type nginxSite struct {
	url string
	// list is the list of exits, and denied says which of them nginx denies, by their host:port.
	list    string
	denied  map[string]bool
	logPath string
}

func listEgresses(count int) (addresses []string) {
	for i := range count {
		addresses = append(addresses, fmt.Sprintf("127.9.%d.1", i+1))
	}
	return addresses
}

func (s *fixture) startNginx(config nginxConfig) *nginxSite {
	nginx := need.FindProgram(s, "nginx")
	dir, port := s.TempDir(), harness.FreePort(s)
	write := func(name, content string) string {
		s.expectNoError(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	sizes := rand.New(rand.NewPCG(1, 1))
	for n := range 110 {
		name := fmt.Sprintf("%02d", n)
		if n >= 100 {
			name = name[2:]
		}
		write(name+".html", `<link rel=icon href="data:,">`+strings.Repeat("<p>Words.</p>", 200+sizes.IntN(3000)))
	}
	write("thanks.html", "Thank you.")
	site := &nginxSite{url: fmt.Sprintf("https://127.0.0.1:%d", port), denied: map[string]bool{}, logPath: filepath.Join(dir, "access.log")}
	egresses, startExits, protocol := listEgresses(config.exitCount), startSquidExits, "TLSv1.3"
	if config.socks {
		startExits = startMicrosocksExits
	}
	if config.tls12 {
		protocol = "TLSv1.2"
	}
	var directives strings.Builder
	if config.oneSize {
		directives.WriteString(`location ~ ^/(item|order)/ { return 200 '{"ok":true}'; }`)
	}
	fmt.Fprintf(&directives, "location = /robots.txt { default_type text/plain; %s }\n", config.robots)
	for i, url := range startExits(s, egresses) {
		_, addr, _ := strings.Cut(url, "//")
		site.list, site.denied[addr] = site.list+url+"\n", i < config.deniedCount
		if i < config.deniedCount {
			fmt.Fprintf(&directives, "deny %s;\n", egresses[i])
		}
	}
	root, identity := s.issueCertificate("127.0.0.1")
	s.caFile = write("root.pem", root)
	s.startDaemon(port, nginx, "-p", dir, "-e", "stderr", "-c", write("nginx.conf", fmt.Sprintf(`daemon off; master_process off; pid nginx.pid;
error_log stderr crit;
events {}
http {
	log_format brief '$remote_addr $request_method $request_uri $http_user_agent';
	keepalive_requests 100000;
	access_log access.log brief;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	default_type text/html;
	server {
		listen 127.0.0.1:%d ssl http2;
		ssl_protocols %s;
		ssl_certificate %s; ssl_certificate_key %[3]s;
		root .;
		%s
		location ~ ^/item/\d*?(\d?\d)$ { try_files /$1.html =404; }
		location /order/ { try_files /thanks.html =404; error_page 405 =200 /thanks.html; }
	}
}
`, port, protocol, write("site.pem", identity), &directives)))
	return site
}

// startMicrosocksExits starts an exit for each address. They pass a page 40 ms later than a short refusal.
func startMicrosocksExits(s *fixture, egresses []string) (urls []string) {
	for _, egress := range egresses {
		port := harness.FreePort(s)
		urls = append(urls, "socks5://"+s.startDaemon(port, need.FindProgram(s, "microsocks"), "-i", "127.0.0.1", "-p", fmt.Sprint(port), "-b", egress))
	}
	return urls
}

// startSquidExits starts one Squid with a port for each address.
func startSquidExits(s *fixture, egresses []string) (urls []string) {
	rules := "acl shop dst 127.0.0.1/32\n"
	for i, egress := range egresses {
		port := harness.FreePort(s)
		rules += fmt.Sprintf("http_port 127.0.0.1:%d\nacl exit%d localport %[1]d\ntcp_outgoing_address %[3]s exit%[2]d\nhttp_access allow exit%[2]d shop\n", port, i, egress)
		urls = append(urls, fmt.Sprint("http://127.0.0.1:", port))
	}
	s.startSquid(rules)
	return urls
}

// issueCertificate makes a CA, and a certificate with its key, both in PEM.
func (s *fixture) issueCertificate(host string) (root, identity string) {
	leaves := intercept.NewCertificateCache(mocknet.NewIssuer())
	rootPEM, err := leaves.RootPEM()
	s.expectNoError(err)
	certificate, err := leaves.Get(host)
	s.expectNoError(err)
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	s.expectNoError(err)
	return string(rootPEM), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}

type accessLogEntry struct{ address, method, uri string }

// readAccessLog separates exitvane's probes from the clients' requests.
func (s *fixture) readAccessLog(site *nginxSite) (requests, probes []accessLogEntry) {
	log, err := os.ReadFile(site.logPath)
	s.expectNoError(err)
	for line := range strings.Lines(string(log)) {
		fields := strings.Fields(line)
		if entry := (accessLogEntry{fields[0], fields[1], fields[2]}); fields[3] == "exitvane" {
			probes = append(probes, entry)
		} else {
			requests = append(requests, entry)
		}
	}
	return requests, probes
}
