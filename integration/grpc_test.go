package integration_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

func TestGRPCCallsAndStreamsWorkUnderInspect(t *testing.T) {
	t.Parallel()
	s := startFixtures(t, testCase{exits: 2, config: "inspect\ntrust {ca}"})[0]
	server, service := grpc.NewServer(), health.NewServer()
	healthpb.RegisterHealthServer(server, service)
	s.setSiteHandler(server.ServeHTTP)
	// The name exceeds the initial flow-control window.
	longName := strings.Repeat("n", 1<<20)
	service.SetServingStatus(longName, healthpb.HealthCheckResponse_SERVING)

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(s.get("", "http://exitvane.internal/ca.pem").Body))
	tunnel, _ := s.openTunnel(s.site.Host + ":443")
	conn, err := grpc.NewClient("passthrough:///"+s.site.Host, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots})),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return tunnel, nil }))
	s.expectNoError(err)
	defer conn.Close()
	client := healthpb.NewHealthClient(conn)

	if _, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "missing"}); status.Code(err) != codes.NotFound {
		t.Errorf("error %v, expected the origin's NotFound", err)
	}
	updates, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{Service: longName})
	s.expectNoError(err)
	for _, expected := range []healthpb.HealthCheckResponse_ServingStatus{healthpb.HealthCheckResponse_SERVING, healthpb.HealthCheckResponse_NOT_SERVING} {
		streamed, err := updates.Recv()
		s.expectNoError(err)
		unary, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: longName})
		s.expectNoError(err)
		if streamed.Status != expected || unary.Status != expected {
			t.Errorf("statuses %v and %v, expected %v", streamed.Status, unary.Status, expected)
		}
		service.SetServingStatus(longName, healthpb.HealthCheckResponse_NOT_SERVING)
	}
}
