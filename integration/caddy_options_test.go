package integration_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
)

// addGlobalOptions adds Caddy's own global options to what harness.Site made.
func addGlobalOptions(options, site string) string {
	return strings.Replace(site, "{\n", "{\n"+options+"\n", 1)
}

func TestShutdownDelayAppliesToShutdownButNotToReload(t *testing.T) {
	t.Parallel()
	_, _, _, list := startShopWithExits(t, 1)
	config := addGlobalOptions("shutdown_delay 1h", harness.FormatSite("", list))
	c := harness.Start(t, config)
	mustReload(t, c, config)
	mustReload(t, c, config)
	c.Terminate()
	c.WaitForLog("shutdown scheduled")
	expectResponse(t, "during the delay", c.Get("", "http://shop.test/"), http.StatusOK)
}

func TestAProxyBehindTLSCanAskForClientCertificates(t *testing.T) {
	t.Parallel()
	_, _, _, list := startShopWithExits(t, 1)
	// Its self-signed certificate, for 127.0.0.1, serves both ends.
	certificateServer := httptest.NewTLSServer(nil)
	certificateServer.Close()
	key, err := x509.MarshalPKCS8PrivateKey(certificateServer.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	c := harness.New(t)
	c.WriteFile("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateServer.Certificate().Raw})))
	c.WriteFile("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	config := "{\nauto_https disable_redirects\n}\n:{$PORT} {\nbind 127.0.0.1\ntls cert.pem key.pem {\nclient_auth {\nmode require\n}\n}\nexitvane {\n" + list + "}\n}\n"
	c.Start(config)

	fetch := func(certificates []tls.Certificate) (harness.Response, error) {
		transport := certificateServer.Client().Transport.(*http.Transport).Clone()
		defer transport.CloseIdleConnections()
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: "https", Host: c.Addr})
		transport.TLSClientConfig.Certificates, transport.TLSClientConfig.ServerName = certificates, "example.com"
		return harness.Get(&http.Client{Transport: transport}, "http://shop.test/")
	}
	if actual, err := fetch(certificateServer.TLS.Certificates); err != nil || actual.Status != http.StatusOK {
		t.Errorf("with a certificate: got %d, %v", actual.Status, err)
	}
	if actual, err := fetch(nil); err == nil {
		t.Errorf("without a certificate: got %d", actual.Status)
	}
	shared := config + "example.com:{$PORT} {\nbind 127.0.0.1\ntls cert.pem key.pem\nrespond open\n}\n"
	expectTexts(t, "a port that another site shares", c.Validate(shared).Stderr, "a port of its own")
}

func TestDebugAndTraceLogNoPasswordThatAPlaceholderGives(t *testing.T) {
	t.Parallel()
	_, _, _, list := startShopWithExits(t, 1)
	c := harness.New(t)
	c.Env = append(c.Env, "ANN=from-the-environment")
	c.Start(addGlobalOptions("debug\nservers {\ntrace\n}", harness.FormatSite("", list+"basic_auth ann {env.ANN}\nbasic_auth bob written-out")))
	atLoad := len(c.ReadLog())
	expectResponse(t, "ann", c.Get("ann:from-the-environment", "http://shop.test/"), http.StatusOK)
	c.WaitForLog("the handler on")
	if log := c.ReadLog(); strings.Contains(log, "from-the-environment") || strings.Contains(log[atLoad:], "written-out") {
		t.Error("a password was logged")
	}
}
