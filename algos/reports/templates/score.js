for (const play of document.querySelectorAll(".play")) {
  const video = play.querySelector("video"), plot = play.querySelector(".plot");
  const {seconds, ...rows} = JSON.parse(play.dataset.curve), span = seconds.at(-1) || 1;
  let waiting;
  const follow = () => {
    const now = Math.min(video.currentTime, span);
    const row = Math.max(seconds.findLastIndex(time => time <= now + 0.001), 0);
    plot.style.setProperty("--now", `${100 * now / span}%`);
    for (const output of play.querySelectorAll("output")) {
      const value = rows[output.name][row];
      output.textContent = value === null ? "unreadable" : `${Math.round(100 * value)}%`;
    }
    cancelAnimationFrame(waiting);
    if (!video.paused) waiting = requestAnimationFrame(follow);
  };
  video.onplay = video.ontimeupdate = follow;
  plot.onpointerdown = plot.onpointermove = event => {
    if (!event.buttons) return;
    event.preventDefault();
    const box = plot.getBoundingClientRect();
    video.pause();
    video.currentTime = Math.max(event.clientX - box.left, 0) / box.width * span;
    follow();
  };
  follow();
}
