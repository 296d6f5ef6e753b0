import java.io.FileInputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ProxySelector;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/**
 * Fetches numbered pages through https_proxy, and prints each status or error.
 * Usage: java Crawl.java java|java-h2 SITE REQUEST_COUNT POST_INTERVAL
 */
public class Crawl {
    public static void main(String[] args) throws Exception {
        URI proxy = URI.create(System.getenv("https_proxy"));
        HttpClient client = HttpClient.newBuilder()
                .version(args[0].equals("java-h2") ? HttpClient.Version.HTTP_2 : HttpClient.Version.HTTP_1_1)
                .proxy(ProxySelector.of(new InetSocketAddress(proxy.getHost(), proxy.getPort())))
                .sslContext(createContext(System.getenv("SSL_CERT_FILE")))
                .build();
        int requestCount = Integer.parseInt(args[2]), postInterval = Integer.parseInt(args[3]);
        for (int n = 1; n <= requestCount; n++) {
            HttpRequest.Builder request = postInterval > 0 && n % postInterval == 0
                    ? HttpRequest.newBuilder(URI.create(args[1] + "/order/" + n)).POST(HttpRequest.BodyPublishers.ofString("item=" + n))
                    : HttpRequest.newBuilder(URI.create(args[1] + "/item/" + n));
            try {
                System.out.println(client.send(request.build(), HttpResponse.BodyHandlers.discarding()).statusCode());
            } catch (IOException error) {
                System.out.println(error.getClass().getSimpleName());
            }
        }
    }

    private static SSLContext createContext(String caFile) throws Exception {
        KeyStore roots = KeyStore.getInstance(KeyStore.getDefaultType());
        roots.load(null, null);
        try (FileInputStream file = new FileInputStream(caFile)) {
            roots.setCertificateEntry("root", CertificateFactory.getInstance("X.509").generateCertificate(file));
        }
        TrustManagerFactory factory = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        factory.init(roots);
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(null, factory.getTrustManagers(), null);
        return context;
    }
}
