for (const episode of document.querySelectorAll(".episode")) {
  const video = episode.querySelector("video");
  if (!video) continue;
  const follow = () => {
    episode.style.setProperty("--now", `${100 * video.currentTime / video.duration}%`);
    episode.style.setProperty("--cursor", "block");
    if (!video.paused) requestAnimationFrame(follow);
  };
  video.onplay = video.onseeked = follow;
  episode.ontoggle = () => episode.open ? video.play().catch(() => {}) : video.pause();
  for (const curve of episode.querySelectorAll(".curve")) curve.onclick = event => {
    const box = curve.getBoundingClientRect();
    video.pause();
    video.currentTime = (event.clientX - box.left) / box.width * (video.duration || 0);
  };
}
